"""`schedule`."""

from typing import Any

import msgspec

from hermes_gw.access.roles import SCHEDULE
from hermes_gw.core.errors import GatewayError
from hermes_gw.core.tools import ToolError
from hermes_gw.gateway.schedules.jobs import Job
from hermes_gw.gateway.schedules.service import Schedules
from hermes_gw.gateway.schedules.times import local
from hermes_gw.sessions.repository import Sessions
from hermes_gw.tools.builtin.base import TEXT, FunctionTool, schema
from hermes_gw.tools.contract import Definition, Tool, ToolContext


def _shown(job: Job) -> dict[str, Any]:
    fields = msgspec.to_builtins(job.view)
    return {name: value for name, value in fields.items() if value and name not in ("user", "session_id")}


def schedule_tool(schedules: Schedules, sessions: Sessions) -> Tool:
    async def work(context: ToolContext, arguments: dict[str, Any]) -> Any:
        identity = context.identity
        if id := arguments.get("cancel"):
            return {"cancelled": _shown(await schedules.remove(identity, context.owner, id))}
        if arguments.get("when") or arguments.get("prompt"):
            session = await sessions.load(context.session_id)
            asked = arguments.get("prompt", ""), arguments.get("when", ""), arguments.get("time_zone")
            return _shown(await schedules.add(identity, session, session.turns.get(context.trace_id), *asked))
        now = local(sessions.clock(), zone := schedules.zone_of(identity.user))
        return {
            "now": f"{now:%A %Y-%m-%d %H:%M} in {zone}",
            "jobs": list(map(_shown, await schedules.listing(context.owner))),
        }

    async def run(context: ToolContext, arguments: dict[str, Any]) -> Any:
        try:
            return await work(context, arguments)
        except GatewayError as error:
            raise ToolError(error.message) from error

    definition = Definition(
        name="schedule",
        description='Have `prompt` sent to you later. `when`: "in 20m", "tomorrow 09:00", ISO time or cron. '
        "`cancel`: a job's id. No arguments: list jobs and the time.",
        category="schedule",
        tags=("reminder", "cron", "later"),
        input_schema=schema({}, dict.fromkeys(("prompt", "when", "time_zone", "cancel"), TEXT)),
        permissions=(SCHEDULE,),
    )
    return FunctionTool(definition, run)
