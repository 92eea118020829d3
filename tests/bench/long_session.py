"""A turn in a session of 5,000 messages beside one in a session of 500: python -m tests.bench.long_session

Both have outgrown the default prompt budget, and are measured over whole cycles of compression, summaries included.
"""

import uvloop

from tests.bench.client import Connection
from tests.bench.rig import model_and_gateway, print_table

MESSAGE = "Here is the next part of my notes on the project, for you to keep in mind as we go on. " * 12
SESSIONS = 6
# With these messages, about so many turns lie between two summaries.
CYCLE = 44


async def run(gateway):
    connection = await Connection.to(gateway)

    async def talk(id, turns):
        for _ in range(turns):
            id = (await connection.post("/api/chat", gateway.key, {"message": MESSAGE, "session_id": id}))["session_id"]
        return id

    long = await talk(None, 2500)
    cpu = {500: 0.0, 5000: 0.0}
    for _ in range(SESSIONS):
        for messages, id in ((500, await talk(None, 250 - CYCLE)), (5000, long)):
            before = gateway.cpu()
            await talk(id, 2 * CYCLE)
            cpu[messages] += 1e6 * (gateway.cpu() - before) / (2 * CYCLE * SESSIONS)
    connection.close()
    rows = [[f"{messages:,} messages", f"{cost:.0f}", f"{cost / cpu[500]:.2f}"] for messages, cost in cpu.items()]
    print_table("One turn by the length of its session (target: at most 1.5×)", ["", "CPU µs", "ratio"], rows)


if __name__ == "__main__":
    with model_and_gateway(quota={"per_user": {"max_requests_per_minute": None}}) as (_, gateway):
        uvloop.run(run(gateway))
