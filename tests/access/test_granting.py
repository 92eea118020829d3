from hermes_gw.access.roles import TOOL_PERMISSIONS

KEYS, USERS, PASSWORD = "/api/admin/keys", "/api/admin/users", "/api/admin/users/password"
ROLES = {
    "operator": {"permissions": ["admin"]},
    "manager": {"permissions": ["admin", *TOOL_PERMISSIONS]},
    "reader": {"permissions": ["replay"]},
}


async def test_nobody_hands_out_a_permission_that_they_lack(start):
    site = await start(roles=ROLES)
    operator, manager = [await site.user(role, role=role) for role in ("operator", "manager")]
    await site.user("alice"), await site.user("rita", role="reader")
    front = await site.user("webui", {"X-User": "boss"}, user_header="X-User")
    assert (await front.get("/api/sessions")).status == 200
    assert (await site.admin.request("PATCH", USERS, {"name": "webui/boss", "roles": ["admin"]})).ok

    async def state():
        return [(await site.admin.get(path)).ok for path in (KEYS, USERS)]

    before = await state()
    refused = [
        (operator, "POST", KEYS, {"user": "operator", "role": "admin"}),
        (operator, "POST", KEYS, {"user": "new"}),
        (operator, "POST", KEYS, {"user": "alice"}),
        (operator, "POST", KEYS, {"user": "ALICE", "role": "operator"}),
        (operator, "POST", KEYS, {"user": "operator", "user_header": "X-User"}),
        (operator, "POST", USERS, {"name": "new"}),
        (manager, "POST", KEYS, {"user": "admin"}),
        (manager, "POST", KEYS, {"user": "WebUI", "user_header": "X-User"}),
        (manager, "POST", USERS, {"name": "new", "roles": ["user", "reader"]}),
        (manager, "PATCH", USERS, {"name": "manager", "roles": ["admin"]}),
        (manager, "PATCH", USERS, {"name": "rita", "roles": ["user"]}),
        (manager, "PATCH", USERS, {"name": "rita", "disabled": False}),
        (manager, "PUT", PASSWORD, {"name": "rita", "password": "long enough one"}),
        (manager, "POST", "/api/admin/sign-in-links", {"name": "admin"}),
    ]
    replies = [await caller.request(method, path, body) for caller, method, path, body in refused]
    assert [reply.status for reply in replies] == [403] * len(refused)
    assert "role reader, which has more than you: replay." in replies[-2].error(403)["message"]
    assert await state() == before and not site.gateway.sign_ins.has_password("rita")
    assert len(await site.audit(ok="false")) == len(refused)

    for caller, method, path, body in [
        (operator, "POST", KEYS, {"user": "second", "role": "operator"}),
        (manager, "POST", KEYS, {"user": "alice"}),
        (manager, "POST", KEYS, {"user": "web", "user_header": "X-User"}),
        (manager, "POST", USERS, {"name": "new"}),
        (manager, "PATCH", USERS, {"name": "new", "roles": ["manager"]}),
        (manager, "PUT", PASSWORD, {"name": "alice", "password": "long enough one"}),
        (manager, "PATCH", USERS, {"name": "rita", "disabled": True}),
    ]:
        assert (await caller.request(method, path, body)).ok
    assert {e["arguments"]["user"] for e in await site.audit(user="manager", tool="keys.create", ok="true")} == {
        "alice",
        "web",
    }
