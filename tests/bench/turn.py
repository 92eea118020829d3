"""A stored turn beside the bare proxy, at 32 connections: python -m tests.bench.turn

2,000 users hold sessions of ten turns, so the default quotas are checked and not reached. Rounds alternate between the
servers, and the figures are those of the median round.
"""

import asyncio
import itertools
import time
from functools import partial
from statistics import median, quantiles

import uvloop

from tests.bench.rig import Connection, model_and_gateway, print_table, started

CONNECTIONS, USERS, TURNS, SESSIONS_PER_ROUND, ROUNDS = 32, 2000, 10, 160, 25
WARM_UP = 3
MESSAGE = "Could you remind me when the quarterly report is due, and which form I said I prefer?"


async def measure(server, session):
    """CPU µs per turn, turns per second, and the median and 99th percentile of latency in ms."""
    left, latencies = iter(range(SESSIONS_PER_ROUND)), []

    async def work(connection):
        for _ in left:
            turn = session()
            for _ in range(TURNS):
                began = time.perf_counter()
                await turn(connection)
                latencies.append(1000 * (time.perf_counter() - began))
        connection.close()

    connections = [await Connection.to(server) for _ in range(CONNECTIONS)]
    cpu, began = server.cpu(), time.perf_counter()
    await asyncio.gather(*map(work, connections))
    seconds, cpu = time.perf_counter() - began, server.cpu() - cpu
    return 1e6 * cpu / len(latencies), len(latencies) / seconds, median(latencies), quantiles(latencies, n=100)[98]


async def make_keys(gateway):
    async def some(start):
        connection = await Connection.to(gateway)
        users = range(start, USERS, CONNECTIONS)
        keys = [(await connection.post("/api/admin/keys", gateway.key, {"user": f"u{n}"}))["key"] for n in users]
        connection.close()
        return keys

    return itertools.cycle(itertools.chain(*await asyncio.gather(*map(some, range(CONNECTIONS)))))


def stored_session(keys):
    key, body = next(keys), {"message": MESSAGE}

    async def turn(connection):
        body["session_id"] = (await connection.post("/api/chat", key, body))["session_id"]

    return turn


async def run(proxy, gateway):
    keys = await make_keys(gateway)

    def proxied():
        body = {"model": "main", "messages": [{"role": "user", "content": MESSAGE}]}
        return lambda connection: connection.post("/v1/chat/completions", "none", body)

    stored = partial(stored_session, keys)
    rounds = [(await measure(proxy, proxied), await measure(gateway, stored)) for _ in range(WARM_UP + ROUNDS)][
        WARM_UP:
    ]
    rounds.sort(key=lambda pair: pair[1][0] / pair[0][0])
    bare, ours = rounds[ROUNDS // 2]
    rows = [
        [name, f"{cpu:.0f}", f"{cpu / bare[0]:.2f}", f"{rate:,.0f}", f"{p50:.1f}", f"{p99:.1f}"]
        for name, (cpu, rate, p50, p99) in (("bare proxy", bare), ("stored turn", ours))
    ]
    print_table(
        "One turn at 32 connections (target: at most 3×)", ["", "CPU µs", "ratio", "turns/s", "p50 ms", "p99 ms"], rows
    )
    low, _, high = quantiles(ours[0] / bare[0] for bare, ours in rounds)
    print(f"  In half of the {ROUNDS} rounds the ratio lay between {low:.2f} and {high:.2f}.")


if __name__ == "__main__":
    with (
        model_and_gateway() as (model, gateway),
        started("-m", "tests.bench.bare_proxy", f"http://127.0.0.1:{model.port}/v1/chat/completions") as proxy,
    ):
        uvloop.run(run(proxy, gateway))
