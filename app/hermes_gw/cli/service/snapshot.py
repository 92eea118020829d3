"""The data of a stopped gateway, set aside so that an upgrade can be undone to the very last message.

It lies inside the data directory: that is the same file system, so blobs, which never change, are hard links. The
caller holds the directory's lock.
"""

import os
import shutil
import stat
from pathlib import Path

from hermes_gw.cli.service.layout import sync

FOLDER = "before-upgrade"
_DRAFT, _OUTDATED = f"{FOLDER}.draft", f"{FOLDER}.outdated"
# The unit does not start while this exists, since half of the data may be missing.
_RETURNING = f"{FOLDER}.returning"
# A voter must never forget what its engine has acknowledged, so `cluster` does not go back. The database does, and then
# follows the cluster's log from its own place in it. The others are scratch.
_LEFT_ALONE = {FOLDER, _DRAFT, _RETURNING, "cluster", "workspaces", "sandbox", "lost+found"}


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.name not in _LEFT_ALONE]


def _copy(source: Path, target: Path, *, link: bool) -> None:
    """With owners and modes. No link is followed, since root does this in the service's folder."""
    status = source.lstat()
    if stat.S_ISDIR(status.st_mode):
        target.mkdir(0o700)
        for entry in source.iterdir():
            _copy(entry, target / entry.name, link=link)
    elif stat.S_ISLNK(status.st_mode):
        target.symlink_to(source.readlink())
        return
    elif not stat.S_ISREG(status.st_mode):
        return
    elif link and status.st_dev == target.parent.stat().st_dev:
        os.link(source, target, follow_symlinks=False)
        return
    else:
        shutil.copyfile(source, target, follow_symlinks=False)
    os.chown(target, status.st_uid, status.st_gid, follow_symlinks=False)
    target.chmod(status.st_mode & 0o777)
    sync(target)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def exists(data_dir: Path) -> bool:
    """A link is none: the service could have made it, and root would copy what it points to."""
    return (data_dir / FOLDER).is_dir() and not (data_dir / FOLDER).is_symlink()


def outdate(data_dir: Path) -> None:
    """For a gateway that is about to serve: from now on, going back could lose messages."""
    if exists(data_dir):
        (data_dir / _OUTDATED).touch()


def is_outdated(data_dir: Path) -> bool:
    return (data_dir / _OUTDATED).exists() and not (data_dir / _RETURNING).exists()


def room_needed(data_dir: Path) -> int:
    """For the copy, and as much again for a migration."""
    return 2 * sum(path.lstat().st_size for path in _entries(data_dir))


def take(data_dir: Path) -> None:
    """It gets its name only when it is whole."""
    _remove(draft := data_dir / _DRAFT)
    try:
        draft.mkdir(0o700)
        for entry in _entries(data_dir):
            _copy(entry, draft / entry.name, link=entry.name == "blobs")
        sync(draft)
        draft.rename(data_dir / FOLDER)
    finally:
        _remove(draft)
    sync(data_dir)


def put_back(data_dir: Path) -> None:
    """The snapshot stays, so this can be done again if it is cut off."""
    saved = _entries(data_dir / FOLDER)
    _remove(mark := data_dir / _RETURNING)
    mark.touch(exist_ok=False)
    sync(data_dir)
    for entry in _entries(data_dir):
        _remove(entry)
    for entry in saved:
        _copy(entry, data_dir / entry.name, link=entry.name == "blobs")
    sync(data_dir)
    mark.unlink()
    sync(data_dir)


def discard(data_dir: Path) -> None:
    """It loses its name first, so that half of one is never put back."""
    _remove(draft := data_dir / _DRAFT)
    if exists(data_dir):
        (data_dir / FOLDER).rename(draft)
        sync(data_dir)
        _remove(draft)
    _remove(data_dir / _OUTDATED)
