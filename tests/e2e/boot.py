"""`python boot.py ROOT`, as root: runs ROOT's systemd as process 1 of new namespaces, and prints its id out here.

Inside, root is a user without any right on this machine. It gets a cgroup hierarchy that is made for it and has no
controller, so the machine's own cgroups stay untouched. Everything ends when standard input does.
"""

import contextlib
import ctypes
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

FIRST_ID = 0x60000000
_MOUNTS, _HOST_NAME, _IPC, _USERS, _PROCESSES = 0x20000, 0x4000000, 0x8000000, 0x10000000, 0x20000000
_LIBC = ctypes.CDLL(None, use_errno=True)
_PREPARE = """
mount --make-rprivate /
mount -t tmpfs -o mode=755 none sys
mkdir -p sys/fs/cgroup
mount -t tmpfs -o mode=755 none sys/fs/cgroup
mkdir sys/fs/cgroup/systemd sys/fs/cgroup/$NAME
mount -t cgroup -o none,name=$NAME none sys/fs/cgroup/$NAME
mount --bind sys/fs/cgroup/$NAME sys/fs/cgroup/systemd
mkdir sys/fs/cgroup/$NAME/box
chown -R $OWNER:$OWNER sys/fs/cgroup/$NAME/box
"""
# As on a hardened server, no program may run from a temporary folder.
_ENTER = """
mount --rbind "$PWD" "$PWD" && cd "$PWD"
mount -t proc proc proc
mount -t tmpfs -o mode=755 none dev
for device in null zero full random urandom tty; do : > dev/$device; mount --bind /dev/$device dev/$device; done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 none dev/pts
ln -s pts/ptmx dev/ptmx
for folder in tmp var/tmp dev/shm; do mount -t tmpfs -o noexec,mode=1777 none $folder; done
pivot_root . mnt
umount --lazy --no-mtab /mnt
mount --make-rshared /
exec env -i container=test /lib/systemd/systemd --unit=multi-user.target
"""


def unshare(kinds):
    if _LIBC.unshare(kinds):
        raise OSError(ctypes.get_errno(), "unshare")


def shell(script, **variables):
    subprocess.run(["sh", "-ec", script], env=os.environ | variables, check=True)


def rename_hierarchy(name):
    """systemd's own has a fixed name, and that one is the machine's. This is the one change to the program."""
    for path in [Path("lib/systemd/systemd"), *Path().glob("**/systemd/libsystemd-*.so")]:
        path.write_bytes(path.read_bytes().replace(b"name=systemd", f"name={name}".encode()))


def run_init():
    """Returns when it has ended."""
    unshared, mapped = os.pipe(), os.pipe()
    if child := os.fork():
        os.close(unshared[1])
        os.read(unshared[0], 1)
        for kind in ("uid", "gid"):
            Path(f"/proc/{child}/{kind}_map").write_text(f"0 {FIRST_ID} 65536")
        Path("sys/fs/cgroup/systemd/box/cgroup.procs").write_text(str(child))
        os.write(mapped[1], b".")
        os.waitpid(child, 0)
        return
    try:
        os.close(mapped[1])
        unshare(_USERS | _MOUNTS | _PROCESSES | _IPC | _HOST_NAME)
        os.write(unshared[1], b".")
        os.read(mapped[0], 1)
        os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        init = subprocess.Popen(["/bin/sh", "-ec", _ENTER], env=environment, stdin=subprocess.DEVNULL, stdout=2)
        os.write(1, f"{init.pid}\n".encode())
        while os.read(0, 1):
            pass
        init.kill()
        init.wait()
    except OSError as error:
        os.write(2, f"{error}\n".encode())
    finally:
        os._exit(0)


def remove_hierarchy(name):
    """The kernel drops it at the last unmount, but only if its groups, which go in the background, are gone."""
    top = Path("sys/fs/cgroup", name)
    for folder in sorted(top.glob("*/**"), reverse=True):
        folder.rmdir()
    shell(f"umount sys/fs/cgroup/systemd {top}")
    for _ in range(50):
        time.sleep(0.1)
        if f"name={name}" not in Path("/proc/self/cgroup").read_text():
            return
        with contextlib.suppress(subprocess.CalledProcessError):
            shell(f"mount -t cgroup -o none,name={name} none {top}; umount {top}")


def main(root):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    name = f"h{secrets.token_hex(3)}"  # As long as "systemd".
    os.chdir(root)
    rename_hierarchy(name)
    shell(f"chown -hR {FIRST_ID}:{FIRST_ID} .")
    unshare(_MOUNTS)
    shell(_PREPARE, NAME=name, OWNER=str(FIRST_ID))
    try:
        run_init()
    finally:
        remove_hierarchy(name)


if __name__ == "__main__":
    main(sys.argv[1])
