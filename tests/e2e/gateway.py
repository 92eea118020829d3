"""Runs a gateway as an operator does: a program, its output, its signals and its port."""

import asyncio
import contextlib
import json
import os
import re
import signal
from pathlib import Path

import aiohttp
import openai
import psutil

ROOT = Path(__file__).parents[2]


class Gateway:
    """`command` is all that comes before the options, such as `[executable, "serve"]`.

    It runs in `folder`, with an empty home and none of the test's environment but what `environment` adds.
    """

    def __init__(self, command, folder, *arguments, config=None, environment=None):
        self.home, self.temporary, self.data_dir = folder / "home", folder / "tmp", folder / "data"
        self.config_file, self._output = folder / "config.yaml", folder / "output"
        for path in (self.home, self.temporary):
            path.mkdir(parents=True)
        self.arguments = ["--listen", "127.0.0.1:0", "--data-dir", str(self.data_dir), *map(str, arguments)]
        if config is not None:
            self.configure(config)
            self.arguments += ["--config", str(self.config_file)]
        self.environment = {"HOME": str(self.home), "TMPDIR": str(self.temporary), "PATH": os.defpath}
        self.environment |= environment or {}
        self.process = None
        self._command = command
        self._folder = folder

    def configure(self, config):
        self.config_file.write_text(json.dumps(config, default=str))

    @property
    def output(self):
        """What it has written since it was last started, to stdout and stderr."""
        return self._output.read_text(errors="replace")

    @property
    def family(self):
        """Its process and all below it."""
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def command_line(self):
        return [*self._command, *self.arguments]

    async def start(self, seconds=60):
        with self._output.open("wb") as output:
            self.process = await asyncio.create_subprocess_exec(
                *self.command_line(),
                cwd=self._folder,
                env=self.environment,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.url = (await self.says(r"Listening on (https?://\S+:\d+)\s", seconds))[1]
        self.key = (self.data_dir / "admin.key").read_text().strip()
        return self

    async def says(self, pattern, seconds=30):
        deadline = asyncio.get_running_loop().time() + seconds
        while not (match := re.search(pattern, self.output)):
            waiting = self.process.returncode is None and asyncio.get_running_loop().time() < deadline
            assert waiting, f"the gateway never said {pattern!r}:\n{self.output}"
            await asyncio.sleep(0.02)
        return match

    async def stop(self, number=signal.SIGTERM):
        """Signals the one process that was started, and returns its exit status."""
        self.process.send_signal(number)
        return await asyncio.wait_for(self.process.wait(), 60)

    async def close(self):
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            await self.process.wait()

    async def call(self, method, path, body=None, *, status=200):
        headers = {"Authorization": f"Bearer {self.key}"}
        async with aiohttp.request(method, self.url + path, json=body, headers=headers) as response:
            if response.status != status:
                await asyncio.sleep(0.3)  # The log, which has the cause, is written in batches.
            assert response.status == status, f"{await response.text()}\n{self.output}"
            return await response.json()

    async def chat(self, message, *, status=200, **fields):
        return await self.call("POST", "/api/chat", {"message": message, **fields}, status=status)

    def openai(self):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0)


async def run(*command, **options):
    """Runs a program that must succeed, and returns its stdout."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe, **options)
    out, errors = await process.communicate()
    assert process.returncode == 0, (out + errors).decode(errors="replace")
    return out.decode()
