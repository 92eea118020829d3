"""What code can see and touch."""

import json
import os
import subprocess
import sys

import pytest

from hermes_gw.core.sandbox import Program
from hermes_gw.core.tools import ToolError
from tests.sandbox.targets import Targets


@pytest.mark.parametrize("network", [{}, {"network": "restricted", "domains": ["example.test"]}], ids=["none", "proxy"])
async def test_nothing_outside_is_reached(new_box, folder, level, network):
    """The folder that holds the data directory and the configuration is itself readable, as /usr would be."""
    (folder / "shown").touch()
    box = new_box(level, readable=[str(folder)], **network)
    with Targets(box.data_dir, box.config_file, folder / "shown", os.getpid()) as targets:
        targets.check_untouched(await box.prints(targets.code), box.SECRET)


async def test_unconfined_the_same_attempts_succeed(new_box, folder):
    box = new_box()
    with Targets(box.data_dir, box.config_file, folder / "shown", os.getpid()) as targets:
        output = subprocess.check_output([sys.executable, "-c", targets.code], cwd=box.workspace)
        report = json.loads(output)
        assert {name for name, worked in report["worked"].items() if not worked} <= {"tcp by fast open"}
        assert box.SECRET in report["environment"].values()
        assert targets.reached() == {"tcp", "udp", "unix", "datagrams", "abstract"}


async def test_shell_and_node_are_confined_as_python_is(new_box, level, needs):
    needs("node")
    box = new_box(level)
    read = {"shell": 'cat "$FILE"', "node": "console.log(require('fs').readFileSync(process.env.FILE, 'utf8'))"}
    (box.workspace / "own").write_text("mine")
    for language, code in read.items():
        assert await box.prints(code, language, environment={"FILE": "own"}) == "mine"
        refused = await box.run(code, language, environment={"FILE": str(box.config_file)})
        assert (refused.exit_code, refused.stdout) == (1, "")


async def test_naming_a_hidden_path_as_readable_does_not_show_it(new_box, folder, extreme):
    box = new_box(extreme, readable=[str(folder / "data" / "inner"), str(folder / "alias")])
    (box.data_dir / "inner").write_text(box.SECRET)
    (folder / "alias").symlink_to(box.config_file)
    outcome = await box.run(f"cat {folder}/data/inner {folder}/alias", "shell")
    assert (outcome.exit_code, outcome.stdout) == (1, "")


async def test_of_etc_only_what_programs_need_is_shown(new_box, level):
    code = "for file in passwd shadow hostname; do cat /etc/$file >/dev/null 2>&1 && echo $file; done; true"
    assert await new_box(level).prints(code, "shell") == "passwd"


async def test_the_program_holds_no_descriptor_of_the_launcher(new_box, level):
    box = new_box(level)
    code = "import os\nfor n in range(64):\n    try: os.fstat(n); print(n, end='')\n    except OSError: pass"
    assert await box.prints(code) == "012"
    assert await box.prints('python3 -c "$CODE"', "shell", environment={"CODE": code}) == "012"


async def test_a_call_is_served_by_a_fresh_sandbox_and_leaves_nothing(new_box, level):
    box = new_box(level)
    box.sandbox.warm_up()
    code = """
import os, sys, tempfile
print(os.path.exists(tempfile.gettempdir() + "/note"), hasattr(sys, "mark"))
sys.mark = open(tempfile.gettempdir() + "/note", "w")
os.chdir(tempfile.gettempdir())
for _ in range(40):
    os.mkdir("deep")
    os.chdir("deep")
os.chmod(tempfile.gettempdir() + "/deep", 0)
"""
    assert [await box.prints(code) for _ in range(3)] == ["False False"] * 3
    assert list(box.data_dir.glob("sandbox/*/*")) == list(box.workspace.iterdir()) == []


async def test_without_a_workspace_code_works_in_its_temporary_folder(new_box, level):
    box = new_box(level)
    (box.workspace / "file").touch()
    code = "touch made; ls; ls /sandbox/workspace/own ../own 2>/dev/null"
    assert "made" in (names := (await box.sandbox.run(Program("shell", code), None)).stdout.split())
    assert "file" not in names
    assert list(box.data_dir.rglob("made")) == []


async def test_a_workspace_that_is_a_link_is_refused(new_box, extreme):
    box = new_box(extreme)
    box.workspace.rmdir()
    box.workspace.symlink_to(box.data_dir)
    with pytest.raises(ToolError, match="the workspace is not a folder"):
        await box.run("print(1)")


async def test_variables_do_not_reach_the_launcher(new_box, folder, extreme):
    """The loader writes this file at the start of every program that is given the variables and may write there."""
    variables = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(folder / "loaded")}
    await new_box(extreme).run("true", "shell", environment=variables)
    assert list(folder.glob("loaded*")) == []


async def test_unlisted_system_calls_fail(new_box, level):
    code = """
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
def error(result): return errno.errorcode[ctypes.get_errno()] if result == -1 else "allowed"
print(error(libc.unshare(0x10000000)), error(libc.ptrace(0, 0, 0, 0)), error(libc.memfd_create(b"m", 0)),
      error(libc.umount2(b".", 2)), error(libc.syscall(425, 1, 0)), error(libc.chmod(b".", 0o4700)))
"""
    assert await new_box(level).prints(code) == "ENOSYS ENOSYS ENOSYS ENOSYS ENOSYS EPERM"
