"""What surrounds the boxes of a Lan: a model, a tool that counts its runs, and clients that note all they see."""

import asyncio
import contextlib
import json
import random
import time
from collections import Counter

import aiohttp
from aiohttp import web

from tests.cluster.history import Sent, answer_to
from tests.cluster.lan import BRIDGE, PATIENCE
from tests.fakes.model import FakeModel, Say
from tests.harness import UNLIMITED

CLIENTS = 6
# Shorter than a failover, so that a repeat meets its own first attempt on another node.
_ATTEMPT_SECONDS = 4


class FarSide(FakeModel):
    """The model answers a text that begins with "call" only after a call of the tool, with that text as argument."""

    async def __aenter__(self):
        await super().__aenter__()
        self.default, self.runs = self._say, Counter()
        self.gates = {}
        """By argument, an event for which that call waits."""
        app = web.Application()
        app.router.add_post("/", self._tally)
        self._tool = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._tool.setup()
        await web.TCPSite(self._tool, BRIDGE, 81).start()
        await web.TCPSite(self._runner, BRIDGE, 80).start()
        tool = {"name": "tally", "type": "http_api", "method": "POST", "url": f"http://{BRIDGE}:81/"}
        schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        self.config = {
            "models": [{"name": "main", "url": f"http://{BRIDGE}{self.dialect.base_path}"}],
            "custom_tools": [tool | {"input_schema": schema, "body": {"text": "{{text}}"}}],
            "agents": [{"name": "default", "tools": ["tally"]}],
            "memory": {"summaries": False},
            "sandbox": {"pool": 0},
            "quota": UNLIMITED,
        }
        return self

    async def __aexit__(self, *error):
        await self._tool.cleanup()
        await super().__aexit__(*error)

    def _say(self, request):
        messages = request["messages"]
        text = next(message["content"] for message in reversed(messages) if message["role"] == "user")
        if text.startswith("call") and messages[-1]["role"] == "user":
            return Say(calls=[("tally", {"text": text})], wait=0.03)
        return Say(answer_to(text), wait=0.03, pause=0.03)

    async def _tally(self, request):
        text = (await request.json())["text"]
        self.runs[text] += 1
        await (self.gates[text].wait() if text in self.gates else asyncio.sleep(0.1))
        return web.json_response({"counted": text})


class Clients:
    def __init__(self, boxes, seed):
        self.sent = []
        self._boxes, self._seed = boxes, seed

    def new(self, session=None, *, calls=False):
        self.sent.append(message := Sent(f"{'call' if calls else 'say'} {len(self.sent)}", time.monotonic(), session))
        return message

    async def attempt(self, message, box, *, hang_up=False, seconds=PATIENCE):
        """The status, or None if the connection broke or the time ran out. `hang_up` leaves at the acknowledgement."""
        message.attempts += 1
        body = {"message": message.text, "session_id": message.to, "stream": True}
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(seconds),
                box.admin.open("POST", "/api/chat", body, {"Idempotency-Key": message.text}) as response,
            ):
                if response.status != 200:
                    return _failed(message, box, response.status, await response.text())
                async for line in response.content:
                    event = json.loads(line[6:]) if line.startswith(b"data:") and line.endswith(b"\n") else {}
                    if event.get("type") == "error":
                        return _failed(message, box, event["status"], event["error"])
                    if event.get("type") in ("accepted", "done"):
                        message.acknowledged = message.acknowledged or time.monotonic()
                        message.sessions.add(event["session_id"])
                        if event["type"] == "done":
                            message.replies.append(event["reply"])
                        if hang_up or event["type"] == "done":
                            return 200
        return None

    async def deliver(self, message, boxes, **how):
        """Repeats it on each box in turn while its outcome is unknown. Returns its session."""
        deadline = time.monotonic() + PATIENCE
        while await self.attempt(message, boxes[message.attempts % len(boxes)], **how) in (None, 503):
            assert time.monotonic() < deadline, f"not answered within {PATIENCE} s: {message}"
            await asyncio.sleep(0.1)
        return min(message.sessions, default=message.to)

    async def _converse(self, number, stop):
        """After a hang-up the next message queues behind a turn that only the cluster can still finish."""
        chance, session = random.Random(f"{self._seed} {number}"), None
        while not stop.is_set():
            message, boxes = self.new(session, calls=chance.random() < 0.4), chance.sample(self._boxes, k=3)
            session = await self.deliver(message, boxes, hang_up=chance.random() < 0.3, seconds=_ATTEMPT_SECONDS)
            session = session if chance.random() < 0.9 else None
            await asyncio.sleep(chance.random() * 0.4)

    @contextlib.asynccontextmanager
    async def talking(self):
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            for number in range(CLIENTS):
                tasks.create_task(self._converse(number, stop))
            yield
            stop.set()


def _failed(message, box, status, cause):
    if status != 503:
        message.errors.append(f"{status} from {box.name}: {cause}")
    return status
