"""The least that this stack can do: one route that decodes, posts, decodes and encodes. It stores nothing."""

import socket
import sys
from typing import Any

import aiohttp
import msgspec
import uvicorn
import uvloop
from litestar import Litestar, post
from litestar.params import FromPath
from litestar.response import Stream
from yarl import URL


async def main(upstream):
    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as client:

        @post("/v1/chat/completions", status_code=200)
        async def completions(data: dict[str, Any]) -> dict[str, Any]:
            async with client.post(upstream, data=msgspec.json.encode(data)) as response:
                return msgspec.json.decode(await response.read())

        @post("/stream/{path:path}", status_code=200)
        async def stream(data: dict[str, Any], path: FromPath[str]) -> Stream:
            """It passes on each read as it is. `path` is the model's."""

            async def chunks():
                async with client.post(URL(upstream).with_path(path), data=msgspec.json.encode(data)) as response:
                    async for chunk in response.content.iter_any():
                        yield chunk

            return Stream(chunks(), media_type="text/event-stream")

        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        app = Litestar([completions, stream], openapi_config=None, logging_config=None)
        options = {"access_log": False, "proxy_headers": False, "log_level": "error", "timeout_keep_alive": 75}
        await uvicorn.Server(uvicorn.Config(app, http="httptools", **options)).serve([listener])


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
