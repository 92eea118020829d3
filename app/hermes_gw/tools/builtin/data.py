"""`analyze_data`. The file is untrusted and so is the query, so both are read in the sandbox; see `confined`."""

from typing import Any, ClassVar

from hermes_gw.core.sandbox import Sandbox
from hermes_gw.core.tools import ToolError
from hermes_gw.core.units import Size
from hermes_gw.store.workspace import Workspace, normal
from hermes_gw.tools.builtin.base import TEXT, FunctionTool, OnPath, in_thread, schema, workspace_of
from hermes_gw.tools.builtin.programs import above_sandbox, answer_of, lacks
from hermes_gw.tools.contract import Tool, ToolContext

_MODULES = ("options", "numbers", "dates", "columns", "layout", "records", "totals", "table", "query")
_SETTLING = {
    "decimal": TEXT | {"enum": [".", ","]},
    "date_order": TEXT | {"enum": ["dmy", "mdy", "ymd"]},
    "totals": TEXT | {"enum": ["keep", "drop"]},
    "header_line": {"type": "integer"},
    "delimiter": TEXT,
    "encoding": TEXT,
}


class _OnQuery(OnPath, frozen=True):
    code_arguments: ClassVar[dict[str, str]] = {"sql": "select what is needed, and narrow it in a later step"}


def _check(workspace: Workspace, path: str, limit: Size) -> None:
    with workspace.open(path) as file:
        if (size := file.seek(0, 2)) > limit:
            raise ToolError(f"{path!r} has {Size(size)}, and the limit is {limit}. Use run_code for it.")


def analyze_data(sandbox: Sandbox, timeout: float | None, limit: Size) -> Tool:
    async def run(context: ToolContext, arguments: dict[str, Any]) -> Any:
        path = normal(arguments["path"])
        await in_thread(_check, workspace_of(context), path, limit)
        options = {name: arguments[name] for name in _SETTLING if arguments.get(name) not in (None, "")}
        return await answer_of(sandbox, _MODULES, {"path": path, "sql": arguments["sql"], "options": options}, context)

    definition = _OnQuery(
        name="analyze_data",
        description="Run a SQLite SELECT on a workspace CSV, TSV or JSON file, as table `data`. "
        "Give other arguments only if an error asks.",
        category="data",
        tags=("csv", "json", "sql", "table"),
        input_schema=schema({"path": TEXT, "sql": TEXT}, _SETTLING),
        permissions=("database",),
        timeout=above_sandbox(timeout),
    )
    return FunctionTool(definition, run, uses_workspace=True, unavailable=lacks(sandbox, "python"))
