"""A minimal Debian 11 with no Python, only loopback and a running systemd, into which the executable is carried."""

import asyncio
import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.e2e.gateway import ROOT, Gateway, run

SUITE = os.environ.get("DEBIAN_SUITE", "bullseye")
PACKAGES = ("systemd", "base-files", "base-passwd", "bash", "coreutils", "dash", "mount", "util-linux")
PATIENCE = 120
_NETWORK = 0x40000000


def fetch_debian():
    folder = ROOT / "build" / f"debian-{SUITE}"
    if not (folder / "packages").exists():
        subprocess.run(["sh", ROOT / "packaging" / "debian.sh", SUITE, folder, *PACKAGES], check=True)
    return folder


@contextlib.contextmanager
def only_loopback():
    """Meanwhile this thread, with its sockets and its children, is in a network of its own."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open("rb") as usual:
        assert libc.unshare(_NETWORK) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(usual.fileno(), _NETWORK) == 0


class Ended(NamedTuple):
    status: int
    out: str
    errors: str


class Machine:
    url = "http://127.0.0.1:8080"
    call, chat = Gateway.call, Gateway.chat

    def __init__(self, root, init):
        self.root = root
        self._enter = ["nsenter", f"--target={init}", "--user", "--mount", "--pid", "--ipc", "--uts", "--root", "--wd"]

    @property
    def key(self):
        return self.path("/var/lib/hermes-gw/admin.key").read_text().strip()

    @property
    def output(self):
        command = [*self._enter, "journalctl", "--output=cat", "--lines=25", "--unit=hermes-gw*"]
        return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def write(self, inside, content, mode=0o644):
        path, owner = self.path(inside), self.root.stat()
        is_new = not path.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if is_new:
            os.chown(path, owner.st_uid, owner.st_gid)
            path.chmod(mode)

    def configure(self, config):
        self.write("/etc/hermes-gw/config.yaml", json.dumps(config))

    async def begin(self, script):
        environment, pipe = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}, subprocess.PIPE
        return await asyncio.create_subprocess_exec(
            *self._enter, "/bin/sh", "-ec", script, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )

    async def attempt(self, script):
        process = await self.begin(script)
        out, errors = await process.communicate()
        return Ended(process.returncode, out.decode().strip(), errors.decode().strip())

    async def sh(self, script):
        """As its root. It must succeed."""
        ended = await self.attempt(script)
        assert ended.status == 0, f"{script}\n{ended.out}\n{ended.errors}\n{self.output}"
        return ended.out

    async def show(self, name, unit="hermes-gw"):
        return await self.sh(f"systemctl show --value --property={name} {unit}")

    async def until(self, script):
        deadline = asyncio.get_running_loop().time() + PATIENCE
        while (ended := await self.attempt(script)).status:
            assert asyncio.get_running_loop().time() < deadline, f"never true: {script}\n{ended}\n{self.output}"
            await asyncio.sleep(0.1)


@contextlib.asynccontextmanager
async def booted(debian, executable, *, staged=False):
    """The executable is /root/hermes-gw there. Its folder is one that another user can enter, unlike pytest's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        await run("cp", "--archive", debian, root := Path(folder, "root"))
        for name in ("passwd", "group"):
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
        for name in ("mnt", "usr/local/bin", "var/log/journal"):
            (root / name).mkdir(parents=True, exist_ok=True)
        (root / "etc/machine-id").write_text(f"{os.urandom(16).hex()}\n")
        shutil.copy(executable, root / "root")
        if staged:
            await run(executable, "install", "--root", root)
        pipe = subprocess.PIPE
        boot = await asyncio.create_subprocess_exec(
            sys.executable, Path(__file__).with_name("boot.py"), root, stdin=pipe, stdout=pipe
        )
        try:
            machine = Machine(root, int(await boot.stdout.readline()))
            await machine.until("test -d /run/systemd/system -a -f /packages && systemctl is-active multi-user.target")
            yield machine
        finally:
            boot.stdin.close()
            await boot.communicate()
