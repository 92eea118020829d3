"""A site's proxy that takes CONNECT with a password. To it, every host is 127.0.0.1."""

import asyncio
import base64
from contextlib import closing, suppress

_AUTHORIZATION = b"Proxy-Authorization: Basic " + base64.b64encode(b"user:p@ss")


async def _pump(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


class Proxy:
    async def __aenter__(self):
        self.asked, self._tasks = set(), []
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"http://user:p%40ss@127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader, writer):
        self._tasks.append(task := asyncio.create_task(self._converse(reader, writer)))
        task.add_done_callback(lambda _: writer.close())

    async def _converse(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if _AUTHORIZATION not in head:
            writer.write(b"HTTP/1.1 407 Who is it\r\nContent-Length: 0\r\n\r\n")
            return
        self.asked.add(target := head.split()[1].decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(target.rpartition(":")[2]))
        with closing(far_writer):
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))
