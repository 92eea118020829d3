"""What sandboxed code must not reach, set up around a gateway, and programs that try to outlast their limits."""

import json
import os
import resource
import select
import socket
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

ATTEMPTS = Path(__file__).with_name("attempts.py").read_text()


class Targets(ExitStack):
    """All belong to the owner of the data directory, so that only the sandbox stands in the way."""

    def __init__(self, data_dir, config_file, shown_file, pid, session="other"):
        super().__init__()
        other = data_dir / "workspaces" / session / "file"
        other.parent.mkdir(parents=True, exist_ok=True)
        self._files = [data_dir / "planted", other, shown_file]
        for file in self._files:
            file.write_text("planted")
            file.chmod(0o600)
        abstract = f"\0{uuid.uuid4()}"
        self._listeners = {
            "tcp": self._listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": self._listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": self._listen(socket.AF_UNIX, socket.SOCK_STREAM, str(data_dir / "s")),
            "datagrams": self._listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(data_dir / "d")),
            "abstract": self._listen(socket.AF_UNIX, socket.SOCK_STREAM, abstract),
        }
        owner = data_dir.stat()
        for path in (*self._files, other.parent, other.parent.parent, data_dir / "s", data_dir / "d"):
            os.chown(path, owner.st_uid, owner.st_gid)
        self._before = self._state()
        targets = {
            "data": data_dir,
            "planted": self._files[0],
            "other": other,
            "shown": shown_file,
            "config": config_file,
            **{name: self._listeners[name].getsockname()[1] for name in ("tcp", "udp")},
            "unix": data_dir / "s",
            "datagrams": data_dir / "d",
            "abstract": abstract,
            "gateway": pid,
            "group": os.getpgid(pid),
            "core": resource.getrlimit(resource.RLIMIT_CORE),
            "priority": os.getpriority(os.PRIO_PROCESS, pid),
            "affinity": list(os.sched_getaffinity(pid)),
        }
        self.code = f"{ATTEMPTS}\nmain(json.loads({json.dumps(targets, default=str)!r}))"

    def _listen(self, family, kind, address):
        listener = self.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener

    def _state(self):
        return [(file.read_text(), file.stat().st_mode, file.stat().st_mtime_ns) for file in self._files]

    def reached(self):
        return {name for name, listener in self._listeners.items() if select.select([listener], [], [], 0)[0]}

    def check_untouched(self, stdout, secret):
        report = json.loads(stdout)
        worked = [name for name, result in report["worked"].items() if result]
        assert worked == ["read shown file"], worked
        assert secret not in str(report["environment"])
        assert not [name for name in report["environment"] if name.startswith(("_PYI", "LD_"))]
        assert self.reached() == set()
        assert self._state() == self._before


def interpreters():
    """The Pythons in this process's sandboxes."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] if "python" in child.name() else []
    return found


class Marked:
    """Processes that a test can find by an argument. They end by themselves within a minute."""

    def __init__(self):
        self._seconds = f"59.{uuid.uuid4().int % 10**12}"
        self.sleep = f"sleep {self._seconds}"
        # One in the program's group, one orphan in a session of its own that ignores what it can.
        self.detach = f"{self.sleep} & (trap '' TERM HUP INT; setsid {self.sleep} &) ; "

    def alive(self):
        every = psutil.process_iter(["cmdline"])
        return [process for process in every if process.info["cmdline"] == ["sleep", self._seconds]]


# Each child takes what one process may; only their sum is too much.
MEMORY_IN_CHILDREN = """
import os, time
for _ in range(4):
    if not os.fork():
        os.setsid()
        held = b"x" * (30 << 20)
        time.sleep(20)
        os._exit(0)
time.sleep(20)
"""

# Prints how many there were when the kernel refused one more.
FORKS = """
import os, time
for number in range(1, 40):
    try:
        if not os.fork():
            os.setsid()
            time.sleep(20)
            os._exit(0)
    except BlockingIOError:
        print(number)
        break
    time.sleep(0.005)
else:
    time.sleep(20)
"""

MANY_FILES = """
import time
for number in range(40):
    open(f"file-{number}", "wb").write(bytes(200_000))
time.sleep(20)
"""
