"""Runs inside a new network namespace: one turn through the executable, then a report of what the network saw."""

import asyncio
import json
import sys
from pathlib import Path

import psutil

from tests.e2e.gateway import Gateway
from tests.fakes.model import FakeModel, Say


def stray_traffic():
    """Attempts to reach another host, datagrams such as name look-ups, and connections to a closed port."""
    rows = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        names[0] + name: value
        for names, values in zip(rows[::2], rows[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    return {name: int(counts[name]) for name in ("Ip:OutNoRoutes", "Udp:OutDatagrams", "Tcp:AttemptFails")}


async def main(executable, folder):
    async with FakeModel() as model:
        model.default = Say("Hello from loopback.")
        gateway = Gateway([executable, "serve"], Path(folder), "--model-url", model.url, environment={"PATH": "/none"})
        try:
            await gateway.start()
            reply = (await gateway.chat("你好, hello"))["reply"]
            await gateway.stop()
        finally:
            await gateway.close()
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    print(json.dumps({"interfaces": interfaces, "reply": reply, "stray": stray_traffic()}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
