"""What the benchmarks of whole turns share: an instant model, the processes under test, and a light client."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import psutil
import uvloop

ROOT = Path(__file__).parents[2]
ANSWER = "Certainly. The report is due on Friday, and I have noted that you prefer the short form."
_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")


def _http(content_type, body):
    return b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b" % (content_type, len(body), body)


class InstantModel(asyncio.Protocol):
    HEAD = {"id": "chatcmpl-1", "created": 1, "model": "instant"}
    USAGE = {"prompt_tokens": 30, "completion_tokens": 20, "total_tokens": 50}
    CHOICE = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ANSWER}}
    WHOLE = _http(b"application/json", json.dumps(HEAD | {"choices": [CHOICE], "usage": USAGE}).encode())
    CHUNKS = (
        HEAD | {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ANSWER}}]},
        HEAD | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        HEAD | {"choices": [], "usage": USAGE},
    )
    STREAM = _http(
        b"text/event-stream", "".join(f"data: {data}\n\n" for data in (*map(json.dumps, CHUNKS), "[DONE]")).encode()
    )

    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if found and len(body) >= (int(length[1]) if length else 0):
            self.buffer = b""
            self.transport.write(self.STREAM if b'"stream":true' in body[-200:] else self.WHOLE)


async def _serve_model():
    server = await asyncio.get_running_loop().create_server(InstantModel, "127.0.0.1", 0, backlog=2048)
    print(f"Listening on http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


class Server:
    def __init__(self, process, port):
        self.process, self.port = psutil.Process(process.pid), port

    def cpu(self):
        """Seconds, of all its threads, in the kernel too."""
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


@contextmanager
def started(*arguments, log=None):
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=ROOT, stdout=subprocess.PIPE, stderr=log
    ) as process:
        try:
            yield Server(process, int(process.stdout.readline().rpartition(b":")[2]))
        finally:
            process.terminate()


@contextmanager
def model_and_gateway(**sections):
    """The gateway has its defaults, and its data on the checkout's disk: a temporary folder may be memory."""
    (ROOT / "build").mkdir(exist_ok=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT / "build")))
        model = stack.enter_context(started("-m", "tests.bench.rig"))
        models = [{"name": "main", "url": f"http://127.0.0.1:{model.port}/v1", "price": {"input": 1, "output": 2}}]
        (folder / "config.yaml").write_text(json.dumps({"models": models, **sections}))
        options = ["--listen", "127.0.0.1:0", "--config", folder / "config.yaml", "--data-dir", folder / "data"]
        log = stack.enter_context((folder / "log").open("wb"))
        program = os.environ.get("BENCH_WRAPPER", "-m hermes_gw").split()
        gateway = stack.enter_context(started(*program, "serve", *options, log=log))
        gateway.key = (folder / "data" / "admin.key").read_text().strip()
        gateway.config = folder / "config.yaml"
        yield model, gateway


class Connection:
    @classmethod
    async def to(cls, server):
        self = cls()
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", server.port)
        return self

    async def post(self, path, key, body):
        """Anything but a success ends the benchmark."""
        data = msgspec.json.encode(body)
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n"
        self.writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(data), data))
        status = await self.reader.readuntil(b"\r\n\r\n")
        reply = await self.reader.readexactly(int(_LENGTH.search(status)[1]))
        assert status.startswith(b"HTTP/1.1 20"), reply
        return msgspec.json.decode(reply)

    def close(self):
        self.writer.close()


def print_table(title, columns, rows):
    lines = [[str(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"\n{title}")
    for first, *rest in lines:
        print("  " + "  ".join([first.ljust(widths[0]), *(v.rjust(w) for v, w in zip(rest, widths[1:], strict=True))]))


if __name__ == "__main__":
    uvloop.run(_serve_model())
