"""Tools that only the tests have."""

import asyncio
from pathlib import Path

from hermes_gw.core.tools import ToolError, ToolSpec

_ANY = {"type": "object", "properties": {"k": {"type": "string"}}}


class Tools:
    """`lookup` answers, `slow` waits for `gate`, `dump` is huge, `broken` and `crash` fail."""

    def __init__(self, tally=None):
        self.calls, self.cancelled = [], 0
        self.gate = asyncio.Event()
        self._tally = tally

    def offered(self, identity):
        names = ("lookup", "slow", "dump", "broken", "crash") if identity.may("custom") else ()
        return [ToolSpec(name, f"The tool {name}.", _ANY) for name in names]

    async def call(self, context, name, arguments):
        self.calls.append((context, name, arguments))
        if self._tally:
            with Path(self._tally).open("a") as file:
                file.write(f"{name}\n")
        if name == "slow":
            try:
                await self.gate.wait()
            except asyncio.CancelledError:
                self.cancelled += 1
                raise
        if name == "broken":
            raise ToolError("the archive is closed")
        if name == "crash":
            raise ZeroDivisionError
        if name == "dump":
            return " ".join(f"row{n}" for n in range(int(arguments.get("k", 15_000))))
        return f"value of {arguments.get('k')}"
