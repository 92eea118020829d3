"""Every route and page, aimed at what one user really has, by nobody, by another user, and by each role."""

import json
import re

from hermes_gw.api.app import ROUTES
from hermes_gw.console.table import PAGES
from tests.console.visitor import Visitor, visitor
from tests.fakes.model import Say
from tests.fakes.tools import Tools
from tests.harness import UNLIMITED, until

SECRET = "xylophone"
EVERYTHING = [
    *(
        (method, path, route.opt.get("permission", "admin"))
        for route in ROUTES
        for method in getattr(route, "http_methods", ())
        for path in route.paths
    ),
    ("GET", "/console/attachments/{id:str}/{message:str}/{part:int}", "chat"),
    *(("GET", page.url, page.permission or "any key") for page in PAGES),
]
# What these are for is to read other people's turns. An admin has both, and also answers anyone's approvals.
READERS = {"audit": ("/audit",), "replay": ("/replay",), "admin": ("/audit", "/replay", "/approvals")}
PUBLIC = {"/healthz", "/readyz", "/metrics", "/webhooks/{name:str}"}


async def belongings(site, model, alice):
    """The values of parameters that lead to them, by what the path is about."""
    picture = {"name": "a.txt", "media_type": "text/plain", "data": "eHlsb3Bob25l"}
    model.script(Say(calls=[("write_file", {"path": "f.txt", "text": SECRET})]))
    turn = await alice.chat(f"Remember that I play the {SECRET}.", attachments=[picture])
    await site.idle()
    id = turn["session_id"]
    job = (await alice.post("/api/schedules", {"prompt": SECRET, "when": "in 9h", "session_id": id})).ok
    model.script(Say(calls=[("lookup", {"k": SECRET})]))
    await alice.begin(SECRET)
    await until(lambda: site.gateway.journal.lookup("SELECT 1 FROM approvals"))
    [fact], [approval] = [(await alice.get(f"/api/{name}")).ok["items"] for name in ("memory", "approvals")]
    ids = {"/memory": fact["id"], "/schedules": job["id"], "/approvals": approval["id"], "/turns": turn["trace_id"]}
    message = (await alice.session(id))["messages"][0]["id"]
    return ids, {
        "id": id,
        "trace_id": turn["trace_id"],
        "path": "f.txt",
        "name": "lookup",
        "message": message,
        "part": 1,
    }


async def walk(caller, browser, ids, values, skipping=()):
    """For each route its permission and the reply."""
    session = values["id"]
    bodies = {
        "/api/chat": {"message": "Repeat it.", "session_id": session},
        "/v1/chat/completions": {"model": "default", "messages": [{"role": "user", "content": "Repeat it."}]},
        "/api/feedback": {"trace_id": values["trace_id"], "score": 1},
        "/api/schedules": {"prompt": "Repeat it.", "when": "in 1h", "session_id": session},
        "/call": {"arguments": {}, "session_id": session},
        "/rollback": {"version": 1},
        "/share": {"message_ids": [values["message"]], "to": session},
        "/api/approvals/{id:str}": {"approve": True},
    }
    replies = {}
    for method, path, permission in EVERYTHING:
        if (method, path) not in skipping:
            own = values | {"id": next((id for part, id in ids.items() if part in path), session)}
            url = re.sub(r"\{(\w+):\w+\}", lambda found, own=own: str(own.get(found[1], "x")), path)
            body = None if method == "GET" else next((body for end, body in bodies.items() if path.endswith(end)), {})
            asker = browser if path.startswith("/console") else caller
            reply = await asker.request(method, f"{url}?user=alice", body, {"X-Session-Id": session})
            replies[method, path] = permission, reply
    return replies


async def test_nobody_gets_past_their_permissions_or_at_another_users_things(start, model):
    single = sorted({permission for *_, permission in EVERYTHING} - {"public", "any key", "chat", "admin"})
    roles = {f"only-{permission}": {"permissions": [permission], "chat": False} for permission in single}
    tools = {"agents": [{"name": "default", "tools": ["lookup", "write_file"]}], "sandbox": {"pool": 0}}
    site = await start(Tools(), roles=roles | {"user": {"tools": {"lookup": "ask"}}}, quota=UNLIMITED, **tools)
    alice = await site.user("alice")
    ids, values = await belongings(site, model, alice)
    model.default = lambda body: Say(json.dumps(body["messages"]))

    async def hers():
        paths = ("sessions", f"sessions/{values['id']}", "memory", "schedules", "approvals")
        return [(await alice.get(f"/api/{path}")).ok for path in paths]

    before = await hers()
    assert {path for _, path, permission in EVERYTHING if permission == "public"} == PUBLIC
    for (_, path), (_, reply) in (await walk(site.nobody, Visitor(site), ids, values)).items():
        assert (reply.status == 401 or path in PUBLIC) and SECRET not in reply.text, path

    granted = {"user": {"chat", "memory", "schedule", "knowledge", "files"}, "monitor": {"monitor"}, "admin": None}
    for role, permissions in (granted | {f"only-{permission}": {permission} for permission in single}).items():
        caller = await site.user(f"has-{role}", role=role)
        answers = [("POST", "/api/approvals/{id:str}")] if role == "admin" else []
        replies = await walk(caller, await visitor(caller), ids, values, answers)
        for (method, path), (permission, reply) in replies.items():
            case = f"{method} {path} as {role}: {reply.text[:200]}"
            allowed = permissions is None or permission in {*permissions, "public", "any key"}
            assert reply.status != 500 and (allowed or reply.status == 403), case
            assert role != "user" or reply.status == 403 or not path.startswith("/api/admin/"), case
            may_read = any(part in path for part in READERS.get(role.removeprefix("only-"), ()))
            assert may_read or SECRET not in reply.text, case
        assert await hers() == before, role

    # The same walk does find her things, so their absence above means something.
    changes = [(method, path) for method, path, _ in EVERYTHING if method != "GET"]
    replies = await walk(alice, await visitor(alice), ids, values, changes)
    assert sum(SECRET in reply.text for _, reply in replies.values()) >= 12
