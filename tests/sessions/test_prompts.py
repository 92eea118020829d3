import json

from tests.fakes.model import Fail, Say
from tests.fakes.tools import Tools
from tests.harness import UNLIMITED


async def replayed(site, id):
    reply = await site.admin.get(f"/api/admin/replay/sessions/{id}", limit=1000)
    return reply.text, [prompt for turn in reply.ok["items"] for prompt in turn["prompts"]]


async def test_recorded_prompts_are_the_bytes_that_the_server_received(start, model):
    site = await start(toolset=Tools(), quota=UNLIMITED, main={"context_window": 1500})
    user = site.admin
    model.script(Fail(500), Say(calls=[("lookup", {"k": "é"})]))
    first = await user.chat("short")
    id = first["session_id"]
    for n in range(12):
        await user.chat(f"long {n} " * 50, id)
        await site.idle()
    await user.post(f"/api/sessions/{id}/rollback", {"version": first["version"]})
    await site.reload(agents=[{"name": "default", "prompt": "A new prompt. " * 30, "parameters": {"seed": 1}}])
    await user.chat("after", id)
    await site.pass_time(days=8)
    await site.restart()
    await user.chat("later", id)

    text, prompts = await replayed(site, id)
    assert prompts == [json.loads(body) for body in model.bodies] and all(
        body.decode() in text for body in model.bodies
    )
    assert "compressed" in {change["type"] for change in await user.changes(id)}


async def test_what_recurs_is_stored_once(start):
    site = await start(quota=UNLIMITED, agents=[{"name": "default", "prompt": "INSTRUCTION " + "rule " * 200}])
    for name in ("ann", "bob"):
        user = await site.user(name)
        id = (await user.chat("hi"))["session_id"]
        for n in range(10):
            await user.chat(f"{name}-{n}-END", id)
            if n == 5:
                await site.restart()
    await site.stop()
    assert await site.occurrences("INSTRUCTION") == 1
    # Once as the message, and once as it was sent.
    assert await site.occurrences("ann-0-END") == await site.occurrences("ann-9-END") == 2


async def test_the_start_of_the_prompt_is_the_same_from_turn_to_turn(start, model):
    site = await start(toolset=Tools())
    id = (await site.admin.chat("one"))["session_id"]
    site.clock.skip(minutes=1)
    await site.restart()
    await site.admin.chat("two", id)
    first, second = model.bodies
    start_of_tools = first.index(b'],"tools"')
    assert second.startswith(first[:start_of_tools]) and second.endswith(first[start_of_tools:])
