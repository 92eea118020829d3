import json

import pytest

from tests.cli.test_commands import command  # noqa: F401
from tests.console.visitor import visitor
from tests.insight.evolution.test_experiments import traffic


@pytest.fixture
def evolve(command):  # noqa: F811
    return lambda *words: command("evolve", *words)


async def test_an_admin_s_way_from_a_proposal_to_a_version_and_back(tuned, evolve, tmp_path):
    site = await tuned()
    (file := tmp_path / "s.yaml").write_bytes("model_preferences:\r\n  Casual_Chat: dear\r\n".encode("utf-16"))
    assert "Version 1" in (await evolve("set", file, "--note", "Start")).ok
    await traffic(site, 50)
    assert "90% less than dear" in (await evolve("propose")).ok
    assert "cheap for casual_chat, for 50% of the sessions" in (await evolve("try", "model:casual_chat:cheap")).ok
    await traffic(site, 90)
    page = await (await visitor(site.admin)).get("/console/evolution")
    assert "Experiment 1: cheap for casual_chat" in page.text and "cost of 1,000 turns" in page.text
    stopped = (await evolve("stop", 1)).ok
    assert "Verdict: no conclusion. Stopped by admin." in stopped and "95% INTERVAL" in stopped
    assert "Version 2" in (await evolve("keep", 1)).ok
    file.write_text(shown := (await evolve("show")).ok)
    assert "casual_chat: cheap" in shown and "Version 3" in (await evolve("restore", 1)).ok
    assert (await evolve("start", file, "--duration", "2d", "--metric", "latency")).ok
    assert json.loads((await evolve("experiments", 2, "--json")).ok)["metrics"] == ["latency"]
    assert [one["version"] for one in (await evolve("versions", "--json")).items] == [3, 2, 1, 0]
    file.write_text("- a list")
    assert "must hold fields" in (await evolve("set", file)).failed(2)
