"""Starts, ends and restarts, against a script that stands in for llama-server."""

import asyncio
import json
import os
import re
import signal
import sys

import psutil
import pytest

from hermes_gw.core.units import Duration
from hermes_gw.models.errors import ModelError
from hermes_gw.models.settings import Timeouts
from tests.models.local.processes import gone, until

SERVE = """
class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if (here / "loading").exists() else 200)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", 0), Health).serve_forever()
"""
GATEWAY = """
import asyncio, os, sys, uvloop
from hermes_gw.models.local.server import LocalServer
from hermes_gw.models.settings import ModelSettings
from hermes_gw.telemetry.log import Log

async def main():
    settings = ModelSettings(name="m", provider="local", path=sys.argv[1], server=sys.argv[2])
    print(await LocalServer(settings, Log(sys.stderr), os.environ).address(), flush=True)
    await asyncio.sleep(60)

uvloop.run(main())
"""


@pytest.fixture
def program(tmp_path):
    """Writes the stand-in. It sits behind a wrapper script that stays, and notes the id of each run."""

    def write(body=SERVE):
        (tmp_path / "server.py").write_text(
            "import http.server, os, pathlib, signal, sys\nhere = pathlib.Path(__file__).parent\n"
            "with (here / 'runs').open('a') as runs: print(os.getpid(), file=runs)\n" + body
        )
        wrapper = tmp_path / "llama-server"
        wrapper.write_text(f'#!/bin/sh\n"{sys.executable}" "{tmp_path}/server.py" "$@"\n')
        wrapper.chmod(0o755)
        return str(wrapper)

    return write


@pytest.fixture
def runs(tmp_path):
    return lambda: [int(line) for line in (tmp_path / "runs").read_text().split()]


async def test_many_callers_share_one_child_and_close_leaves_nothing(local, program, runs):
    server = local(server=program())
    before = set(psutil.Process().children(recursive=True))
    server.start()
    server.start()
    assert server.state == "starting"
    addresses = await asyncio.gather(*(server.address() for _ in range(5)))
    assert len(set(addresses)) == len(runs()) == 1
    assert server.state == "running"
    family = set(psutil.Process().children(recursive=True)) - before
    assert runs()[0] in {process.pid for process in family}
    await server.close()
    await until(lambda: all(map(gone, family)))
    with pytest.raises(ModelError, match="was stopped"):
        await server.address()
    assert (server.state, len(runs())) == ("stopped", 1)


async def test_a_loading_server_is_waited_for_within_a_limit(local, program, runs, tmp_path):
    (tmp_path / "loading").touch()
    server = local(server=program(), timeouts=Timeouts(first_token=Duration(1.5)))
    with pytest.raises(ModelError, match="still loading") as caught:
        await server.address()
    assert caught.value.fault == "timeout"
    (tmp_path / "loading").unlink()
    await until(lambda: server.state == "running")
    assert len(runs()) == 1


async def test_closing_releases_a_waiting_caller(local, program, tmp_path):
    (tmp_path / "loading").touch()
    server = local(server=program())
    waiting = asyncio.create_task(server.address())
    await until((tmp_path / "runs").exists)
    await server.close()
    with pytest.raises(ModelError, match="was stopped"):
        await waiting


async def test_a_killed_server_comes_back_with_a_new_key(local, program, runs):
    server = local(server=program())
    _, key = await server.address()
    wrapper = psutil.Process(runs()[0]).parent()
    psutil.Process(runs()[0]).kill()
    await until(lambda: gone(wrapper))
    assert (await server.address())[1] != key
    assert len(runs()) == 2


async def test_a_failed_start_gives_its_cause_and_backs_off(local, program, log_text):
    failing = """
print("chatter " * 100_000)
print("0.01.002 E cudaMalloc failed: out of memory, key", os.environ["LLAMA_API_KEY"])
for number in range(9): print("step", number, "failed")
print("cleaning up")
sys.exit(3)
"""
    server = local(server=program(failing))
    with pytest.raises(ModelError) as caught:
        await server.address()
    assert caught.value.message == (
        "its server did not start (exit status 3): cudaMalloc failed: out of memory, key "
        " | step 6 failed | step 7 failed | step 8 failed"
    )
    assert server.state == f"failed: {caught.value.message}"
    await until(lambda: log_text.getvalue().count("\n") >= 3)
    assert [json.loads(line)["retry_in"] for line in log_text.getvalue().splitlines()[:3]] == [0.5, 1, 2]
    program()
    await until(lambda: server.state == "running")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/v1", (await server.address())[0])


async def test_what_users_wrote_is_not_quoted_after_a_crash(local, program, runs, log_text):
    crashing = """
def crash(*_):
    print("got exception: failed to parse: my diagnosis is private")
    print("src/llama-batch.cpp:12: GGML_ASSERT(n > 0) failed")
    sys.exit(1)

signal.signal(signal.SIGUSR1, crash)
"""
    await local(server=program(crashing + SERVE)).address()
    psutil.Process(runs()[0]).send_signal(signal.SIGUSR1)
    await until(lambda: "local_model_failed" in log_text.getvalue())
    assert "GGML_ASSERT(n > 0)" in log_text.getvalue()
    assert "diagnosis" not in log_text.getvalue()


async def test_a_file_that_is_missing_at_first_is_served_once_it_is_there(local, program, model_file):
    server = local(server=program(), path=f"{model_file}.later")
    with pytest.raises(ModelError, match="No such file"):
        await server.address()
    model_file.rename(f"{model_file}.later")
    await until(lambda: server.state == "running")


async def test_a_program_that_cannot_run_is_named(local, tmp_path):
    (tmp_path / "wrong").write_bytes(b"\0")
    (tmp_path / "wrong").chmod(0o755)
    with pytest.raises(ModelError, match=r"cannot run its server .*wrong: Exec format error"):
        await local(server=str(tmp_path / "wrong")).address()


async def test_the_server_dies_with_a_gateway_that_is_killed(program, model_file, runs):
    command = [sys.executable, "-c", GATEWAY, os.fspath(model_file), program()]
    gateway = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        assert b"127.0.0.1" in await gateway.stdout.readline()
        family = psutil.Process(gateway.pid).children(recursive=True)
        assert runs()[0] in {process.pid for process in family}
    finally:
        gateway.kill()
        await gateway.communicate()
    await until(lambda: all(map(gone, family)))
