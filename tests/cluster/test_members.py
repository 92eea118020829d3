"""Joining, failing, being repaired and leaving."""

import asyncio
import socket
import sqlite3
import ssl
from contextlib import closing

import pytest
from msgspec.structs import replace

from hermes_gw.cluster import certificates, follower, upkeep
from hermes_gw.cluster.papers import Token
from hermes_gw.core.errors import GatewayError
from tests.cluster.rig import PATIENCE, cut_off, node, on, ran_on, session_on
from tests.fakes.model import Say
from tests.harness import until


def is_open(site, above=0):
    with socket.socket() as probe:
        return probe.connect_ex((site.configuration["cluster"]["address"], 7420 + above)) == 0


async def refused(work, words):
    with pytest.raises(GatewayError, match=words):
        await work


async def test_a_token_works_once_for_an_empty_box_and_only_members_get_data(lan):
    a, used, b = await lan.box(), await lan.box(), await lan.box()
    assert not any(is_open(a, above) for above in range(3)) and not (a.place.data_dir / "cluster").exists()
    assert (await a.admin.get("/api/admin/cluster")).ok["nodes"] == []
    (await a.admin.post("/api/admin/cluster/invite")).error(403)
    token = await a.assembly.cluster.invite()
    assert [is_open(a, above) for above in range(3)] == [True, False, False]

    await used.admin.chat("mine")
    await refused(used.assembly.cluster.join(token), "conversations of its own")
    await refused(b.assembly.cluster.join(token[:-9]), "not a whole token")
    await refused(
        b.assembly.cluster.join(str(replace(Token.read(token), authority=bytes(32)))), "not the one that made"
    )
    await refused(b.assembly.cluster.join(str(replace(Token.read(token), secret=bytes(24)))), "used already")
    a.clock.skip(minutes=16)
    await refused(b.assembly.cluster.join(token), "too old")
    a.clock.skip(minutes=-16)
    assert (await b.admin.get("/readyz")).ok and not is_open(b)

    token = await a.assembly.cluster.invite()
    joined = await b.assembly.cluster.join(f" {token}\n")
    assert [one.state for one in joined.nodes] == ["alive", "alive"] and "no majority" in joined.notes[0]
    await refused((await lan.box()).assembly.cluster.join(token), "used already")
    trusting = ssl.create_default_context(cafile=a.place.data_dir / "cluster/ca.pem")
    for path in ("database", "blobs"):
        async with a.http.get(f"https://{node(a).uplink.identity.address}:7420/{path}", ssl=trusting) as response:
            assert response.status == 403


async def test_a_box_serves_on_while_it_is_joined(lan, model):
    a = await lan.box()
    model.script(Say(calls=[("slow", {})]))
    long = asyncio.create_task(a.admin.chat("across the change"))
    await until(lambda: lan.tools.calls)
    joining, id, count = asyncio.create_task(lan.join()), None, 0
    while not joining.done():
        id, count = (await a.admin.chat("more", id))["session_id"], count + 1
        await asyncio.sleep(0.05)
    b = await joining
    lan.tools.gate.set()
    assert await b.admin.texts((await long)["session_id"]) == await a.admin.texts((await long)["session_id"])
    assert len(await b.admin.texts(id)) == 2 * count and len(lan.tools.calls) == 1


async def test_a_cut_off_owner_loses_its_turn_writes_nothing_and_comes_back(lan, model):
    a, b, c = await lan.form(3)
    id = await session_on(b, a.admin)
    model.script(Say(calls=[("slow", {})]), Say("resumed"))
    asking = asyncio.create_task(a.admin.chat("go", id))
    await until(lambda: lan.tools.calls)
    epoch = node(b).replica.epoch
    with cut_off(b):
        assert (await asking)["reply"] == "resumed" and await ran_on(b) == []
        states = {one["id"]: one["state"] for one in (await c.admin.get("/api/admin/cluster")).ok["nodes"]}
        assert states == {node(a).id: "alive", node(b).id: "dead", node(c).id: "alive"}
        rules = (await c.admin.get("/api/admin/alerts/rules")).ok["items"]
        assert [rule["value"] for rule in rules if rule["metric"] == "node.unhealthy"] == [1]
    await lan.at_work(a, b, c)
    assert (len(lan.tools.calls), lan.tools.cancelled, b.gateway.lanes.live) == (1, 1, {})

    node(b).replica.epoch, now = epoch, node(b).replica.epoch  # As a node that was frozen believes.
    await refused(b.gateway.users.create("ghost", None), "took this node for dead")
    node(b).replica.epoch = now
    assert [site.gateway.users.find("ghost") for site in lan] == [None] * 3
    assert [(await a.admin.chat("again", id))["trace_id"]] == await ran_on(b)


async def test_a_rolling_restart_fails_no_request_and_a_stopped_node_is_removed(lan):
    a, b, c = await lan.form(3)
    ids = [(await a.admin.chat("first"))["session_id"] for _ in range(6)]
    entry, count, done = b, 0, asyncio.Event()

    async def talk():
        nonlocal count
        while not done.is_set():
            async with talking:
                await asyncio.gather(*(on(entry, a.admin).chat("more", id) for id in ids))
            count += 1
            await asyncio.sleep(0.2)

    talking = asyncio.Lock()
    talker = asyncio.create_task(talk())
    for site, other in ((a, b), (b, c)):
        async with talking:
            entry = other
        await site.assembly.cluster.drain(True)
        await site.restart()
        await lan.at_work(a, b, c)
    done.set()
    await talker
    assert [len(await b.admin.texts(id)) for id in ids] == [2 + 2 * count] * 6

    gone = node(c).id
    (await a.admin.request("DELETE", f"/api/admin/cluster/nodes/{gone}")).error(409)
    await refused(a.assembly.cluster.rescue(), "has its majority")
    await c.stop()
    await lan.at_work(a, b)
    assert len((await a.admin.request("DELETE", f"/api/admin/cluster/nodes/{gone}")).ok["nodes"]) == 2
    assert (await b.admin.chat("last", ids[0]))["reply"] == "ok"


async def test_the_survivor_of_two_answers_503_and_is_rescued_with_its_open_turn(lan, model):
    a, b = await lan.form(2)
    id = await session_on(a, b.admin)
    await b.admin.chat("one", id)
    model.script(Say(calls=[("slow", {})]), Say("rescued"))
    await b.admin.begin("two", id)
    await until(lambda: lan.tools.calls)
    await node(a).uplink.close()
    assert (await b.admin.send("lost?", id)).error(503)["code"] == "cluster_unavailable"
    (await b.nobody.get("/readyz")).error(503)
    assert "majority" in (await b.admin.get("/api/admin/cluster")).ok["notes"][0]
    await a.stop()
    as_of = await b.assembly.cluster.rescue()
    assert 0 <= b.clock() / 1000 - as_of.timestamp() < 5 * PATIENCE
    assert (await b.admin.settled(id))["messages"][-1]["text"] == "rescued"
    await b.restart()
    assert (await b.admin.chat("three", id))["reply"] == "ok" and not any(is_open(b, above) for above in range(3))


async def test_a_node_that_is_damaged_or_far_behind_is_repaired_from_another(lan, monkeypatch):
    monkeypatch.setattr(upkeep, "TRIM_SECONDS", 0)
    monkeypatch.setattr(upkeep, "AWAITED_SECONDS", 2)
    monkeypatch.setattr(follower, "_MISSING_SECONDS", 0.5)
    a, b, c = await lan.form(3)
    id = (await a.admin.chat("one"))["session_id"]
    for repairs, which in enumerate(("version = 2", "version >= 3"), 1):
        assert await c.admin.texts(id) == ["one", "ok"]
        with closing(sqlite3.connect(c.place.data_dir / "hermes.db")) as database, database:
            database.execute(f"DELETE FROM events WHERE stream = ? AND {which}", (f"session/{id}",))
        c.gateway.sessions.forget_all()
        (await c.admin.get(f"/api/sessions/{id}")).error(503)
        assert await c.admin.texts(id) == ["one", "ok"] and len(await c.log("cluster_repaired")) == repairs
    assert (await a.admin.get("/readyz")).ok and a.assembly.cluster.unhealthy() == 1

    behind = node(c).replica.follower.cursor
    await c.stop()
    await a.admin.chat("two", id)
    assert (await a.admin.request("PUT", f"/api/sessions/{id}/files/new.txt", data=b"new")).ok
    async with asyncio.timeout(PATIENCE):
        while (await node(a).uplink.bus.bounds(10))[0] <= behind + 6:
            await asyncio.sleep(0.1)
    await c.start()
    await lan.at_work(a, b, c)
    assert await c.admin.texts(id) == ["one", "ok", "two", "ok"] and len(await c.log("cluster_repaired")) == 3
    assert (await c.admin.get(f"/api/sessions/{id}/files/new.txt")).text == "new"


async def test_a_new_kind_of_event_waits_for_every_member_and_is_never_skipped(lan):
    a, b = await lan.form(2)
    journal, kinds = b.gateway.journal, b.gateway.journal._kinds
    decoder = kinds._decoders.pop("schedule")
    journal.event_names = frozenset(name for name in kinds.names if not name.startswith("schedule."))
    node(b).replica.fence("It restarts as an older release.")
    await until(lambda: "schedule.set" not in node(a).view.known_to_all, PATIENCE)
    await lan.at_work(a, b)
    job = {"prompt": "tick", "when": "in 1 hour"}
    assert "Finish the upgrade" in (await a.admin.post("/api/schedules", job)).error(503)["message"]

    node(a).replica.known_to_all.add("schedule.set")
    assert (await a.admin.post("/api/schedules", job)).ok
    assert "does not know" in (await b.nobody.get("/readyz")).error(503)["message"]
    kinds._decoders["schedule"] = decoder
    await until(lambda: journal.lookup("SELECT 1 FROM schedules"), PATIENCE)


async def test_a_certificate_renews_itself_and_a_hot_session_moves(lan, model, monkeypatch):
    monkeypatch.setattr(upkeep, "_OVERLOADED_TURNS", 2)
    monkeypatch.setattr(upkeep, "_OVERLOADED_ROUNDS", 2)
    a, b = await lan.form(2)
    papers, me = node(b).uplink.papers, node(b).uplink.identity
    old = certificates.issue(papers.authority(), me.id, me.address, days=2)
    (papers.folder / "node.key").write_text(old.key)
    (papers.folder / "node.pem").write_text(old.certificate)
    await until(lambda: (papers.folder / "node.pem").read_text() != old.certificate)
    served = await asyncio.to_thread(ssl.get_server_certificate, (me.address, me.port))
    assert certificates.expires_in(served) > 80 * 86400

    *slow, hot = [await session_on(a, a.admin) for _ in range(3)]
    for id in slow:
        model.script(Say(calls=[("slow", {})]))
        await a.admin.begin("wait", id)
        await until(lambda id=id: any(call[0].session_id == id for call in lan.tools.calls))
    async with asyncio.timeout(PATIENCE):
        while (await a.admin.chat("again", hot))["trace_id"] not in await ran_on(b):
            await asyncio.sleep(0.05)
    lan.tools.gate.set()
