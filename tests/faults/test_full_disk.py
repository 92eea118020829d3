import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path

from tests.fakes.model import Say


async def test_a_full_disk_is_named_loses_nothing_and_is_recovered_from(launch, model, tmp_path, needs):
    private = ["unshare", "--map-root-user", "--mount"]
    needs("unshare", subprocess.run([*private, "true"], capture_output=True, check=False).returncode == 0)
    data = tmp_path / "data"
    data.mkdir()
    (data / "admin.key").touch()
    script = f'mount -t tmpfs -o size=4m none {data} && exec "$@"'
    command = [*private, "sh", "-c", script, "-", sys.executable, "-m", "hermes_gw", "serve"]
    gateway = await launch({"models": [{"name": "main", "url": model.url}]}, command)
    inside = Path(f"/proc/{gateway.process.pid}/root{data}")
    gateway.key = (inside / "admin.key").read_text().strip()

    id = (await gateway.chat("before"))["session_id"]
    model.script(Say("held until there is room", wait=(gate := asyncio.Event())))
    caught = asyncio.create_task(gateway.chat("during", session_id=id, status=503))
    await model.called(2)
    with contextlib.suppress(OSError):
        (inside / "filler").write_bytes(bytes(5 * 2**20))
    gate.set()
    assert "disk is full" in (message := (await caught)["error"]["message"]) and id in message
    assert (await gateway.chat("refused", status=503))["error"]["code"] == "disk_full"
    await gateway.call("GET", "/readyz", status=503)
    assert (await gateway.call("GET", f"/api/sessions/{id}"))["messages"][-1]["text"] == "during"

    (inside / "filler").unlink()
    await gateway.chat("after", session_id=id)
    texts = [message["text"] for message in (await gateway.call("GET", f"/api/sessions/{id}"))["messages"]]
    assert texts == ["before", "ok", "during", "held until there is room", "after", "ok"] and len(model.requests) == 3
    await gateway.call("GET", "/readyz")
    assert (await gateway.call("POST", "/api/admin/verify"))["problems"] == []
