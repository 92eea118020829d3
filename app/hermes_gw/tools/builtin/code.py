"""`run_code`."""

from typing import Any, ClassVar

from hermes_gw.core.sandbox import Program, Sandbox
from hermes_gw.tools.builtin.base import TEXT, FunctionTool, schema
from hermes_gw.tools.builtin.programs import above_sandbox, output_of
from hermes_gw.tools.contract import Definition, Tool, ToolContext, failed_program
from hermes_gw.tools.custom.templates import as_text


class _OnCode(Definition, frozen=True):
    code_arguments: ClassVar[dict[str, str]] = {"code": "pass data as `stdin`"}

    def failure_in(self, result: Any) -> str | None:
        return failed_program(result)


def run_code(sandbox: Sandbox, timeout: float | None) -> Tool:
    async def run(context: ToolContext, arguments: dict[str, Any]) -> Any:
        stdin = as_text(arguments["stdin"]).encode() if arguments.get("stdin") is not None else b""
        return await output_of(sandbox, Program(arguments["language"], arguments["code"], stdin), context)

    definition = _OnCode(
        name="run_code",
        description="Run code in a sandbox. Print what you need. Only files in the working folder (workspace) persist.",
        category="code",
        tags=("python", "shell", "node", "calculate"),
        input_schema=schema({"language": TEXT | {"enum": list(sandbox.languages) or ["python"]}, "code": TEXT}),
        permissions=("code",),
        timeout=above_sandbox(timeout),
    )
    return FunctionTool(definition, run, uses_workspace=True, unavailable=sandbox.unavailable)
