"""A real model, through the executable."""

import signal

import pytest

from tests.models.local import needs
from tests.models.local.processes import gone, until

COUNTRIES = "France Italy Spain Germany Japan China Egypt Kenya Peru Canada India Norway Greece Poland Brazil Cuba"


async def say(gateway, session, text, *, stream=False):
    async with gateway.openai() as client:
        answer = await client.chat.completions.create(
            model="default",
            messages=[{"role": "user", "content": text}],
            stream=stream,
            extra_headers={"X-Session-Id": session},
        )
        if stream:
            return "".join([chunk.choices[0].delta.content or "" async for chunk in answer if chunk.choices])
        assert answer.usage.prompt_tokens > 0 < answer.usage.completion_tokens
        return answer.choices[0].message.content


async def read(gateway, session):
    shown = await gateway.call("GET", f"/api/sessions/{session}")
    return shown["version"], [message["text"] for message in shown["messages"]]


async def test_a_conversation_survives_a_restart_and_is_rolled_back_and_forked(launch, starter):
    gateway = await launch(config={"models": [starter]})
    session = (await gateway.call("POST", "/api/sessions", {}, status=201))["id"]
    france, name = "What is the capital of France?", "My name is Alice. Please remember it."
    paris = await say(gateway, session, france)
    assert "Paris" in paris
    first_version, _ = await read(gateway, session)
    greeting = await say(gateway, session, name, stream=True)
    second_version, before = await read(gateway, session)
    assert before == [france, paris, name, greeting]

    assert await gateway.stop() == 0
    await gateway.start()
    assert await read(gateway, session) == (second_version, before)
    assert "Alice" in await say(gateway, session, "What is my name?")

    fork = await gateway.call("POST", f"/api/sessions/{session}/fork", {"version": second_version}, status=201)
    await gateway.call("POST", f"/api/sessions/{session}/rollback", {"version": first_version})
    assert (await read(gateway, session))[1] == [france, paris]
    assert (await read(gateway, fork["id"]))[1] == before
    assert "Alice" not in await say(gateway, session, "What is my name?")
    assert "Alice" in await say(gateway, fork["id"], "What is my name?")


@pytest.mark.timeout(1200)
async def test_forty_turns_fit_a_window_of_2048_tokens(launch, starter):
    gateway = await launch(config={"models": [starter]})
    session = (await gateway.call("POST", "/api/sessions", {}, status=201))["id"]
    countries, said, prompts = COUNTRIES.split(), [], []
    for turn in range(40):
        question = (
            f"This is question {turn + 1} of my plan for a long journey around the world, by train where I can and by"
            f" ship where I must. The next stop is {countries[turn % len(countries)]}. I have three days there and"
            " little money. What is the one thing that I should see?"
        )
        answer = await gateway.chat(question, session_id=session)
        assert answer["reply"].strip()
        said += [question, answer["reply"]]
        prompts.append(answer["usage"]["input"] + answer["usage"]["cached_input"])
    # Even at the first turns' rate of growth, the whole conversation would overflow the window.
    assert (prompts[3] - prompts[0]) / 3 * 40 > 2048
    assert (await read(gateway, session))[1] == said
    changes = await gateway.call("GET", f"/api/sessions/{session}/changes?limit=200")
    assert any("compress" in change["type"] for change in changes["items"])


async def test_the_executable_serves_a_file_through_llama_server(launch, starter_file):
    local = {"provider": "local", "path": starter_file, "server": needs.llama_server(), "context_window": 512}
    chat = local | {"name": "starter", "parameters": {"max_tokens": 16, "temperature": 0}}
    gateway = await launch(config={"models": [chat, local | {"name": "vectors", "kind": "embedding"}]})
    assert "Paris" in (await gateway.chat("What is the capital of France?"))["reply"]
    async with gateway.openai() as client:
        (vector,) = (await client.embeddings.create(model="vectors", input="Paris")).data
    assert len(vector.embedding) == 576

    family = gateway.family
    servers = [process for process in family if process.name() == "llama-server"]
    assert len(servers) == 2
    for server in servers:
        assert not [name for name in server.environ() if name.startswith(("LD_LIBRARY_PATH", "_PYI"))]
    await gateway.stop(signal.SIGKILL)
    await until(lambda: all(map(gone, family)))
