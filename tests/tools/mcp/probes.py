"""What an operator sees of MCP servers."""

import asyncio
import contextlib

import psutil


async def names(caller):
    listed = (await caller.get("/api/tools", tag="mcp", limit=1000)).ok["items"]
    return {tool["name"] for tool in listed}


async def note(site, id="docs"):
    await names(site.admin)
    return (await site.admin.get("/api/admin/status")).ok["parts"][f"mcp {id}"]


async def result(caller, tool, **arguments):
    reply = (await caller.call(tool, arguments)).ok
    assert reply["ok"], reply["error"]
    return reply["result"]


async def failure(caller, tool, **arguments):
    reply = (await caller.call(tool, arguments)).ok
    assert not reply["ok"], reply["result"]
    return reply["error"]


async def eventually(probe, check, seconds=20):
    deadline = asyncio.get_running_loop().time() + seconds
    while not check(value := await probe()):
        assert asyncio.get_running_loop().time() < deadline, value
        await asyncio.sleep(0.02)
    return value


def processes_in(folder):
    """A server runs in the configuration's folder, so this finds orphans too."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd() == str(folder):
                found.add(process)
    return found


def has_the_sdk(process):
    """It is seen by a native library that it alone imports."""
    return any("cryptography" in part.path for part in process.memory_maps())
