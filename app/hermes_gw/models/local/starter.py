"""The starter model, which `make run` fetches once. The gateway never imports this, and the executable lacks it."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from hermes_gw.core.errors import Unavailable

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAME = REPOSITORY.partition("/")[2]
_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
_SHA256 = {
    "config.json": "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a",
    "tokenizer_config.json": "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df",
    "tokenizer.json": "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
    "model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
}


def starter_path(environment: Mapping[str, str]) -> Path:
    cache = Path(environment.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    return cache.absolute() / "hermes-gw" / f"{NAME}-Q8_0.gguf"


def fetch_starter(path: Path) -> None:
    """Leaves the whole model at `path`, or nothing there and raises Unavailable. Needs the extra `local`."""
    if path.exists():
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                _build(path)
    except OSError as error:
        raise Unavailable(f"cannot write to {path.parent}: {error.strerror or error}") from error


def _build(path: Path) -> None:
    from hermes_gw.models.local.convert import convert  # The extra may have been installed a moment ago.

    # After a failure the folder stays, so that the next attempt keeps the files that have arrived.
    work = path.with_suffix(".partial")
    for name, digest in _SHA256.items():
        _download(name, work)
        with (work / name).open("rb") as file:
            intact = hashlib.file_digest(file, "sha256").hexdigest() == digest
        if not intact:
            shutil.rmtree(work)
            raise Unavailable(f"{name} of {REPOSITORY} arrived with the wrong checksum")
    draft = work / path.name
    convert(work, draft, NAME)
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(path)
    shutil.rmtree(work)


def _download(name: str, folder: Path) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        # This asks once. A download would keep retrying for 20 seconds on a machine that has no internet.
        get_hf_file_metadata(hf_hub_url(REPOSITORY, name, revision=_REVISION), token=False)
        hf_hub_download(REPOSITORY, name, revision=_REVISION, local_dir=folder, token=False)
    except Exception as error:  # Its transports (HTTP and Xet) raise errors that have no common base.
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise Unavailable(f"cannot download {REPOSITORY}: {cause}") from error
