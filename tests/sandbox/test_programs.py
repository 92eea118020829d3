"""Ordinary code works as it would outside."""

import os
import sys
import venv

import pytest

from hermes_gw.core.errors import ConfigError
from hermes_gw.core.sandbox import Program
from hermes_gw.core.tools import ToolError
from tests.sandbox.programs import STANDARD_LIBRARY


async def test_the_standard_library(new_box, level):
    assert await new_box(level).prints(STANDARD_LIBRARY.replace("WANTED", "[]")) == "42"


async def test_with_namespaces_multiprocessing_and_local_servers_work(new_box):
    code = """
import multiprocessing, socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(("localhost", server.getsockname()[1]))
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))
"""
    assert await new_box().prints(code) == "[1, 2]"


async def test_shell_tools(new_box, level):
    code = """set -e
mkdir -p a/b; seq 3 > a/b/n; touch -d 2001-02-03 a/b/n; chmod 640 a/b/n; cp -rp a c; tar cf t.tar c; rm -r c; tar xpf t.tar
mv c/b/n m; sed -i s/1/9/ a/b/n; truncate -s 4 a/b/n; sort <(cat a/b/n) | tr -d '\\n' > /dev/stdout
sleep 20 & kill $!; timeout 0.05 sleep 20 || echo " $? $(stat -c '%a %y' m | cut -c-11)"
"""  # noqa: E501
    assert await new_box(level).prints(code, "shell") == "29 124 640 2001-02"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os, sys; print(os.environ['V'], len(sys.stdin.read()))"),
        ("shell", 'echo "$V" $(wc -c)'),
        ("node", "console.log(process.env.V, require('fs').readFileSync(0).length)"),
        ("node", "import fs from 'node:fs'; console.log(await process.env.V, fs.readFileSync(0).length)"),
    ],
)
async def test_input_variables_and_long_code_arrive_whole(new_box, extreme, needs, language, code):
    needs("node")
    value = "a=b 'ü' $(touch x)\n\"c\""
    fields = {"stdin": b"x" * 3_000_000, "environment": {"E": "", "V": value}}
    assert await new_box(extreme).prints("\n" * 300_000 + code, language, **fields) == f"{value} 3000000"


async def test_python_ends_as_a_script_does(new_box):
    box = new_box()
    code = """
import atexit, threading
unclosed = open("late", "w"); unclosed.write("kept")
atexit.register(print, "at exit")
threading.Timer(0.05, print, [__name__]).start()
"""
    assert await box.prints(code) == "__main__\nat exit"
    assert (box.workspace / "late").read_text() == "kept"
    assert await box.prints("") == ""


async def test_errors_show_the_line_and_nothing_of_the_starter(new_box):
    box = new_box()
    (box.workspace / "traceback.py").write_text("raise SystemExit('shadowed')")
    failed, invalid = await box.run("n = 0\nprint(1 / n)"), await box.run("print(")
    assert failed.stderr.splitlines()[1:3] == ['  File "<code>", line 2, in <module>', "    print(1 / n)"]
    assert invalid.stderr.startswith('  File "<code>", line 1') and "SyntaxError" in invalid.stderr
    assert failed.exit_code == invalid.exit_code == 1


async def test_bytes_that_are_no_text_and_death_by_a_signal(new_box, extreme):
    outcome = await new_box(extreme).run("import os; os.write(1, b'a\\xff'); os.abort()")
    assert (outcome.stdout, outcome.exit_code, outcome.limit) == ("a\ufffd", 134, None)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"code": "\0"}, "The code holds a zero byte"),
        ({"code": "\ud800"}, "not valid Unicode"),
        ({"environment": {"V": "a\0B=b"}}, "'V' holds a zero byte"),
        ({"environment": {"A=": ""}}, "cannot be the name"),
        ({"environment": {"V": "x" * 200_000}}, "longer than 128KB"),
    ],
)
async def test_bad_input_is_named(new_box, fields, cause):
    with pytest.raises(ToolError, match=cause):
        await new_box().run(**{"code": ""} | fields)


async def test_the_operators_python_brings_its_packages(new_box, folder, extreme):
    venv.create(folder / "env", symlinks=True)
    next(folder.glob("env/lib/*/site-packages")).joinpath("extra.py").write_text("name = 'extra'")
    box = new_box(extreme, python=str(folder / "env/bin/python"))
    code = "import extra, subprocess, sys; subprocess.run([sys.executable, '-c', 'import extra; print(extra.name)'])"
    assert await box.prints(code) == "extra"


async def test_a_python_that_starts_threads_before_landlock_runs_nothing(new_box, folder, extreme):
    venv.create(folder / "env", symlinks=True)
    hook = "import threading, time; threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    next(folder.glob("env/lib/*/site-packages")).joinpath("hook.pth").write_text(hook)
    outcome = await new_box(extreme, python=str(folder / "env/bin/python")).run("print('ran')")
    assert (outcome.stdout, outcome.exit_code) == ("", 1)
    assert "starts a thread" in outcome.stderr


async def test_a_wrong_python_is_named(new_box):
    with pytest.raises(ConfigError, match="/none/python: there is no such program"):
        new_box(python="/none/python")
    with pytest.raises(ToolError, match="/bin/true: it does not answer as Python"):
        await new_box(python="/bin/true").run("")


async def test_by_default_python_is_the_running_one(new_box):
    assert await new_box().prints("import sys; print(sys.executable)") == sys.executable


async def test_a_workspace_may_lie_elsewhere(new_box, folder, extreme):
    workspace = folder / "some where" / " ü"
    workspace.mkdir(parents=True)
    await new_box(extreme).sandbox.run(Program("python", "open('made', 'w')"), workspace)
    assert os.listdir(workspace) == ["made"]  # noqa: PTH208
