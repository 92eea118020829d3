"""Runs first in the executable. Its bootloader unpacks a folder, runs the gateway as a child and removes the folder.

SIGKILL is the one signal that the bootloader can neither pass on nor clean up after, so both are done here.
"""


def _die_with_bootloader() -> None:
    import ctypes
    import os
    import signal
    from pathlib import Path

    # A gateway that runs the executable again is that process's parent, and looks after it itself.
    if os.environ.get("_PYI_PARENT_PROCESS_LEVEL") != "1":
        return
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))
    # If the bootloader died before that call, some other program has adopted this process.
    parent = Path(f"/proc/{os.getppid()}/comm")
    if not parent.exists() or parent.read_bytes() != Path("/proc/self/comm").read_bytes():
        os.kill(os.getpid(), signal.SIGKILL)


def _remove_abandoned_folders() -> None:
    """A run locks its folder for life and only then marks it, so a marked folder without a lock is abandoned."""
    import contextlib
    import fcntl
    import os
    import shutil
    import sys
    from pathlib import Path

    own, mark = Path(sys._MEIPASS), "hermes-gw.unpacked"
    # The lock also keeps systemd-tmpfiles from ageing out the files of a gateway that runs for weeks.
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(own, os.O_RDONLY), fcntl.LOCK_SH)
        (own / mark).touch()
    for folder in own.parent.glob("_MEI*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            if folder != own and os.fstat(descriptor).st_uid == os.geteuid() and (folder / mark).exists():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


_die_with_bootloader()
_remove_abandoned_folders()
