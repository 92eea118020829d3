"""A stored turn beside the bare proxy, at 32 connections: python -m tests.bench.turn

2,000 users hold sessions of ten turns, so the default quotas are checked and not reached. Each tenth turn brings
a summary for memory, which is one more model call; a second gateway runs without them. Rounds alternate between the
servers, and each row is that of its own median round.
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


async def run(proxy, gateways):
    def proxied():
        body = {"model": "main", "messages": [{"role": "user", "content": MESSAGE}]}
        return lambda connection: connection.post("/v1/chat/completions", "none", body)

    loads = [(proxy, proxied), *[(one, partial(stored_session, await make_keys(one))) for one in gateways.values()]]
    rounds = [[await measure(*load) for load in loads] for _ in range(WARM_UP + ROUNDS)][WARM_UP:]
    rows = []
    for place, name in enumerate(["bare proxy", *gateways]):
        ranked = sorted((figures[place][0] / figures[0][0], *figures[place]) for figures in rounds)
        (ratio, cpu, rate, p50, p99), (low, _, high) = ranked[ROUNDS // 2], quantiles(row[0] for row in ranked)
        rows.append(
            [name, f"{cpu:.0f}", f"{ratio:.2f}", f"{low:.2f}–{high:.2f}", f"{rate:,.0f}", f"{p50:.1f}", f"{p99:.1f}"]
        )
    columns = ["", "CPU µs", "ratio", "middle half", "turns/s", "p50 ms", "p99 ms"]
    print_table("One turn at 32 connections (target: at most 3×)", columns, rows)


if __name__ == "__main__":
    with (
        model_and_gateway() as (model, gateway),
        model_and_gateway(memory={"summaries": False}) as (_, without),
        started("-m", "tests.bench.bare_proxy", f"http://127.0.0.1:{model.port}/v1/chat/completions") as proxy,
    ):
        uvloop.run(run(proxy, {"stored turn": gateway, "without summaries": without}))
