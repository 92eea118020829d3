"""`run_code`."""

from typing import Any

from hermes_gw.core.sandbox import Program, Sandbox
from hermes_gw.tools.builtin.base import TEXT, FunctionTool, schema
from hermes_gw.tools.builtin.programs import above_sandbox, output_of
from hermes_gw.tools.contract import Definition, Tool, ToolContext


def run_code(sandbox: Sandbox, timeout: float | None) -> Tool:
    async def run(context: ToolContext, arguments: dict[str, Any]) -> Any:
        return await output_of(sandbox, Program(arguments["language"], arguments["code"]), context)

    definition = Definition(
        name="run_code",
        description="Run code in a sandbox. Print what you need. Only files in the working folder (workspace) persist.",
        category="code",
        tags=("python", "shell", "node", "calculate"),
        input_schema=schema({"language": TEXT | {"enum": list(sandbox.languages) or ["python"]}, "code": TEXT}),
        permissions=("code",),
        timeout=above_sandbox(timeout),
    )
    return FunctionTool(definition, run, uses_workspace=True, unavailable=sandbox.unavailable)
