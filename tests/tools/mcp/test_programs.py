"""What a stdio server is given, what it cannot reach, and that nothing of it is left."""

import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from hermes_gw.sandbox import service
from tests.e2e.gateway import Gateway
from tests.fakes.mcp_server import program
from tests.harness import until
from tests.models.local.processes import gone
from tests.tools.mcp.probes import failure, has_the_sdk, names, note, processes_in, result

MECHANISMS = pytest.mark.parametrize("sandbox", [{"landlock": False}, {"namespaces": False}], ids=str)
HERMES = (sys.executable, "-m", "hermes_gw")


@pytest.mark.parametrize("command", [["list"], ["call", "mcp_time_now"]], ids=str)
def test_with_no_gateway_running_a_command_says_why_a_server_has_no_tools(command, tmp_path):
    (config := tmp_path / "config.yaml").write_text(json.dumps({"mcp_servers": [{"id": "time", "command": "absent"}]}))
    place = ["--config", config, "--data-dir", tmp_path / "data"]
    said = subprocess.run([*HERMES, "tools", *command, *place], capture_output=True, text=True).stderr
    assert "The MCP server `time` is down" in said and "cannot run absent" in said


def wrapped(**options):
    """Behind a script that leaves a helper running, which ignores SIGTERM and holds the server's pipes."""
    entry = program(**options)
    script = f"(trap '' TERM; exec sleep 100) & {shlex.join([entry['command'], *entry['args']])}; exit $?"
    return entry | {"command": "sh", "args": ["-c", script]}


async def test_it_gets_its_own_variables_and_none_of_the_gateway_s(serve):
    environment = {"PATH": os.defpath, "MAIN_KEY": "the gateway's", "TOKEN": "its-own-token-0417", "USER": "someone"}
    own = {"API_TOKEN": "${TOKEN}", "ZONE": "Europe/Paris", "PORT": 80, "DEBUG": True, "DB": "pg://u:password@h"}
    site = await serve(program() | {"env": own}, environment=environment)
    seen = await result(site.admin, "mcp_docs_environment")
    seen.pop("LC_CTYPE", None)  # Python sets it.
    masked = dict.fromkeys(("API_TOKEN", "DB"), "[redacted]")
    assert seen == {"PATH": os.defpath, "ZONE": "Europe/Paris", "PORT": "80", "DEBUG": "true"} | masked


@MECHANISMS
async def test_it_cannot_read_the_data_directory_or_the_configuration(serve, sandbox, tmp_path):
    for name in ("notes.txt", "later.txt"):
        (tmp_path / name).write_text("planted")
    site = await serve(program(), sandbox=sandbox | {"pool": 0})

    async def read(path):
        return (await site.admin.call("mcp_docs_read", {"path": str(path)})).ok["result"]

    assert await read("notes.txt") == await read("later.txt") == "planted"
    key = site.place.data_dir / "admin.key"
    for path in (key, site.place.config, f"/proc/{os.getpid()}/root{key}", f"/proc/{os.getpid()}/environ"):
        assert not await read(path)
    assert (await site.reload(private_files=["later.txt"])).ok
    assert await read("notes.txt") == "planted" and not await read("later.txt")


async def test_where_it_cannot_be_shielded_it_is_off(serve, peer, monkeypatch, tmp_path):
    monkeypatch.setattr(service, "probe", lambda: {"seccomp": 1, "landlock": "too old", "namespaces": "forbidden"})
    site = await serve({"id": "local", "command": "touch", "args": ["ran"]}, peer.entry())
    said = await note(site, "local")
    assert said.startswith("off: it cannot be kept from the data directory") and "too old" in said
    assert "mcp_docs_echo" in await names(site.admin) and not (tmp_path / "ran").exists()


async def test_a_program_that_does_not_start_is_explained_to_the_operator(serve):
    loud = {"id": "loud", "command": "sh", "args": ["-c", "echo bad key $KEY >&2; exit 4"], "env": {"KEY": "s3cr3t-1"}}
    site = await serve({"id": "none", "command": "no-such-program"}, program("lost") | {"cwd": "nowhere"}, loud)
    assert "no-such-program: No such file" in await note(site, "none")
    assert "`cwd`: No such file" in await note(site, "lost")
    assert await note(site, "loud") == "down: it ended with status 4; its last output: bad key [redacted]"


# Its refusal of the handshake brings a second message, which finds the input closed.
DEAF = """
import json, os, sys, time
asked = json.loads(input())
os.close(0)
print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "error": {"code": -32601, "message": "no"}}), flush=True)
time.sleep(float(sys.argv[1]))
os._exit(4)
"""


@pytest.mark.parametrize(("seconds", "cause"), [("0.1", "it ended with status 4"), ("100", "it closed its input")])
async def test_a_write_that_fails_before_the_program_ends_does_not_hide_the_cause(serve, seconds, cause):
    deaf = {"id": "deaf", "command": sys.executable, "args": ["-c", DEAF, seconds]}
    site = await serve(deaf, sandbox={"namespaces": False, "pool": 0})
    assert await note(site, "deaf") == f"down: {cause}"


@MECHANISMS
async def test_twenty_restarts_leave_no_process_and_no_descriptor(serve, sandbox, tmp_path):
    site, us = await serve(wrapped(), sandbox=sandbox | {"pool": 0}), psutil.Process()

    def counts():
        return len(processes_in(tmp_path)), len(us.children(recursive=True)), us.num_fds()

    await result(site.admin, "mcp_docs_echo")
    first = counts()
    for _ in range(20):
        said = await failure(site.admin, "mcp_docs_die")
        assert "ended with status 3" in said and "cheese" not in said
    await result(site.admin, "mcp_docs_echo")
    await until(lambda: all(now <= before for now, before in zip(counts(), first, strict=True)))
    assert first[0] >= 3


async def test_a_program_that_will_not_end_is_killed(serve, tmp_path):
    site = await serve(wrapped(stubborn=True), sandbox={"namespaces": False, "pool": 0})
    await names(site.admin)
    family = processes_in(tmp_path)
    assert len(family) == 3
    assert (await site.reload(mcp_servers=[])).ok
    await until(lambda: all(map(gone, family)))


async def test_the_first_server_brings_the_sdk_and_dies_with_a_gateway_that_is_killed(tmp_path):
    config = {"sandbox": {"namespaces": False, "pool": 0}}
    gateway = Gateway([*HERMES, "serve"], tmp_path, config=config)
    try:
        await gateway.start()
        await gateway.call("GET", "/api/tools")
        assert not has_the_sdk(gateway.family[0])
        gateway.configure(config | {"mcp_servers": [wrapped(stubborn=True)]})
        await gateway.call("POST", "/api/admin/reload")
        assert (await gateway.call("POST", "/api/tools/mcp_docs_echo/call"))["ok"]
        assert has_the_sdk(gateway.family[0])
        family = gateway.family
        assert len(family) == 5
        await gateway.stop(signal.SIGKILL)
        await until(lambda: all(map(gone, family)))
    finally:
        await gateway.close()
