"""The load: a client light enough to share two cores with what it measures, and users who hold sessions."""

import asyncio
import itertools
import time
from statistics import median

import httptools
import msgspec

CONNECTIONS, USERS, TURNS = 32, 2000, 10
MESSAGE = "Could you remind me when the quarterly report is due, and which form I said I prefer?"


class Refused(Exception):
    """Anything but a success. The status is 0 if the connection broke."""

    def __init__(self, status, body=b""):
        super().__init__(status, body[:300])
        self.status = status


class Connection(asyncio.Protocol):
    first_byte = 0.0
    """When the latest reply's body began, by `perf_counter`."""

    @classmethod
    async def to(cls, server):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", server.port))[1]

    def connection_made(self, transport):
        self.transport, self.parser, self.reply, self.pieces = transport, httptools.HttpResponseParser(self), None, []

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        if not self.pieces:
            self.first_byte = time.perf_counter()
        self.pieces.append(body)

    def on_message_complete(self):
        status, body = self.parser.get_status_code(), b"".join(self.pieces)
        if not self.reply.done():
            self.reply.set_result(body) if status < 300 else self.reply.set_exception(Refused(status, body))

    def connection_lost(self, error):
        if self.reply is not None and not self.reply.done():
            self.reply.set_exception(Refused(0))

    def send(self, path, key, body=None, headers=""):
        """A future of the reply's bytes. With no `body` it is a GET."""
        if self.transport.is_closing():
            raise Refused(0)
        method, data = ("GET", b"") if body is None else ("POST", msgspec.json.encode(body))
        head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {key}\r\n{headers}"
        self.reply, self.pieces = asyncio.get_running_loop().create_future(), []
        self.transport.write(
            b"%bContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (head.encode(), len(data), data)
        )
        return self.reply

    async def post(self, path, key, body):
        return msgspec.json.decode(await self.send(path, key, body))

    async def get(self, path, key):
        return msgspec.json.decode(await self.send(path, key))

    def close(self):
        self.transport.close()


async def on_connections(server, count, work):
    connections = [await Connection.to(server) for _ in range(count)]
    try:
        return await asyncio.gather(*map(work, connections))
    finally:
        for connection in connections:
            connection.close()


async def make_keys(gateway, users=USERS):
    """Each user's key in turn, without end."""
    names = (f"u{number}" for number in range(users))

    async def some(connection):
        return [(await connection.post("/api/admin/keys", gateway.key, {"user": name}))["key"] for name in names]

    return itertools.cycle(itertools.chain(*await on_connections(gateway, CONNECTIONS, some)))


def stored_session(keys):
    key, body = next(keys), {"message": MESSAGE}

    async def turn(connection):
        body["session_id"] = (await connection.post("/api/chat", key, body))["session_id"]

    return turn


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(share * len(values)))] if values else float("nan")


async def cpu_at_rest(server):
    """What turns leave to be done afterwards, such as summaries, is part of their cost."""
    now = server.cpu()
    for _ in range(100):
        await asyncio.sleep(0.05)
        before, now = now, server.cpu()
        if now - before < 0.002:
            break
    return now


async def measure(server, session, sessions=160, connections=CONNECTIONS, failures=None):
    """CPU µs per turn, turns per second, and the median and 99th percentile of latency in ms, all of successes.

    A failure ends the benchmark, unless there is a list for `failures`.
    """
    left, latencies = iter(range(sessions)), []

    async def work(connection):
        for _ in left:
            turn = session()
            for _ in range(TURNS):
                began = time.perf_counter()
                try:
                    await turn(connection)
                    latencies.append(1000 * (time.perf_counter() - began))
                except Refused as refusal:
                    if failures is None:
                        raise
                    failures.append(refusal)

    cpu, began = server.cpu(), time.perf_counter()
    await on_connections(server, connections, work)
    seconds, cpu = time.perf_counter() - began, await cpu_at_rest(server) - cpu
    if not latencies:
        raise failures[-1]
    return 1e6 * cpu / len(latencies), len(latencies) / seconds, median(latencies), percentile(latencies, 0.99)


async def sustainable(gateway, keys, sessions):
    """Turns per second at 32 connections: the median of three rounds, after one to warm up."""
    return median([(await measure(gateway, lambda: stored_session(keys), sessions))[1] for _ in range(4)][1:])


async def arrivals(rate, seconds):
    """Yields `rate` times a second, whatever comes of it. If it falls behind it catches up, but it ends on time."""
    began, count = time.perf_counter(), 0
    while (passed := time.perf_counter() - began) < seconds:
        for _ in range(min(200, int(passed * rate) - count)):
            count += 1
            yield
        await asyncio.sleep(0.001)


class Crowd:
    """Users who do not wait for each other: each turn takes an idle connection or a new one, up to `most`."""

    def __init__(self, gateway, keys, most=10_000):
        self.gateway, self.keys, self.room = gateway, keys, most
        self.idle, self.sessions = [], []

    async def send(self, rate, seconds):
        """For each turn its status and milliseconds. The status is None if no connection was left for it."""
        outcomes = []
        async with asyncio.TaskGroup() as turns:
            async for _ in arrivals(rate, seconds):
                if self.idle or self.room:
                    self.room -= not self.idle
                    turns.create_task(self._turn(self.idle.pop() if self.idle else None, outcomes))
                else:
                    outcomes.append((None, 0))
        return outcomes

    async def _turn(self, connection, outcomes):
        turn, left = self.sessions.pop() if self.sessions else (stored_session(self.keys), TURNS)
        began, status = time.perf_counter(), 200
        try:
            connection = connection or await Connection.to(self.gateway)
            await turn(connection)
        except (Refused, OSError) as refusal:
            status = getattr(refusal, "status", 0)
        outcomes.append((status, 1000 * (time.perf_counter() - began)))
        if status:
            self.idle.append(connection)
        else:
            self.room += 1
        if left > 1:
            self.sessions.append((turn, left - 1))

    def close(self):
        for connection in self.idle:
            connection.close()
