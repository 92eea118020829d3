"""The ways from a commit to a running gateway: a wheel, a git URL and `make run`. They test what is committed."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.e2e.gateway import ROOT, Gateway, run
from tests.models.local.processes import gone, until

pytestmark = pytest.mark.timeout(1200)


class MakeRun(Gateway):
    def command_line(self):
        return [*self._command, "run", f"ARGS={shlex.join(self.arguments)}"]


@pytest.fixture
async def clone(tmp_path):
    await run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_pip_install_gives_a_working_command(source, clone, launch, model, tmp_path):
    if source == "wheel":
        await run(sys.executable, "-m", "build", "--outdir", tmp_path / "built", clone, cwd=tmp_path)
        (package,) = (tmp_path / "built").glob("*.whl")
    else:
        package = f"git+{clone.as_uri()}"
    programs = tmp_path / "venv" / "bin"
    await run(sys.executable, "-m", "venv", programs.parent)
    await run(programs / "pip", "install", "--constraint", clone / "packaging" / "constraints.txt", package)
    shutil.rmtree(clone)
    gateway = await launch("--model-url", model.url, command=[programs / "hermes-gw", "serve"])
    assert (await gateway.chat("hello"))["reply"] == "ok"


async def test_make_run_in_a_fresh_clone(clone, launch, model, tmp_path):
    cache = tmp_path / "cache"
    # pip and the model hub keep this machine's settings; the gateway's own folders start empty.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "HERMES_GW"))}
    environment |= {"XDG_CACHE_HOME": str(cache), "XDG_CONFIG_HOME": str(tmp_path / "config")}

    def make_run(*arguments, **variables):
        command = ["make", "-C", clone]
        return launch(*arguments, command=command, kind=MakeRun, seconds=900, environment=environment | variables)

    named = await make_run("--model-url", model.url)
    assert (await named.chat("hello"))["reply"] == "ok"
    assert not list(clone.glob(".venv/lib/*/site-packages/xllamacpp"))
    assert not (cache / "hermes-gw").exists()
    await named.stop()

    offline = await make_run(PIP_NO_INDEX="1")
    assert "pip could not install" in offline.output
    assert "--model-url" in (await offline.chat("hello", status=503))["error"]["message"]
    await offline.stop()

    first = await make_run()
    assert "Fetching" in first.output and "starter model that" in first.output
    assert [path.name for path in (cache / "hermes-gw").iterdir() if path.stat().st_size] == [
        "SmolLM2-135M-Instruct-Q8_0.gguf"
    ]
    async with first.openai() as client:
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        answer = await client.chat.completions.create(model="default", messages=messages, temperature=0, max_tokens=16)
    assert "Paris" in answer.choices[0].message.content
    family = first.family
    await first.stop()
    await until(lambda: all(map(gone, family)))

    again = await make_run(PIP_NO_INDEX="1", HF_HUB_OFFLINE="1")
    assert "starter model that" in again.output
    assert "Fetching" not in again.output and "Installing" not in again.output

    assert subprocess.run(["make", "-C", clone, "--question", "setup"], env=environment).returncode == 0
    (clone / "native" / "tokens" / "bpe.h").touch()
    assert subprocess.run(["make", "-C", clone, "--question", "setup"], env=environment).returncode == 1


def test_a_python_that_is_too_old_is_named(clone, tmp_path):
    old = tmp_path / "python3.9"
    old.write_text('#!/bin/sh\n[ "$1" = -V ] && echo Python 3.9.2\n')
    old.chmod(0o755)
    ended = subprocess.run(["make", "-C", clone, "run", f"PYTHON={old}"], capture_output=True, text=True)
    assert ended.returncode != 0
    assert f"needs Python 3.11 or newer; {old} is Python 3.9.2" in ended.stderr
    assert not (clone / ".venv").exists()
