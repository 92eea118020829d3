"""A tool: counts the working days between two dates."""

from datetime import date, timedelta
from typing import Any

from hermes_gw.plugin import Definition, Plugin, ToolContext, ToolError


async def working_days(context: ToolContext, arguments: dict[str, Any]) -> dict[str, int]:
    try:
        first, last = date.fromisoformat(arguments["first"]), date.fromisoformat(arguments["last"])
    except ValueError as error:
        raise ToolError("Write each date as 2030-01-31.") from error  # The model reads this, and can try again.
    weeks, rest = divmod(max(0, (last - first).days + 1), 7)
    return {"days": 5 * weeks + sum((first + timedelta(n)).weekday() < 5 for n in range(rest))}


def register(plugin: Plugin) -> None:
    day = {"type": "string"}
    definition = Definition(
        name="working_days",
        description="Counts Mondays to Fridays from the first date to the last.",
        input_schema={"type": "object", "properties": {"first": day, "last": day}, "required": ["first", "last"]},
    )
    plugin.function(definition, working_days)
