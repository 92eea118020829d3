"""The type `shell`."""

import re
from typing import Any

from msgspec import structs

from hermes_gw.core.sandbox import Program, Sandbox
from hermes_gw.core.tools import ToolError
from hermes_gw.tools.builtin.base import FunctionTool
from hermes_gw.tools.builtin.programs import above, lacks, output_of
from hermes_gw.tools.contract import Tool, ToolContext
from hermes_gw.tools.custom.quoting import HOLE, Place, places
from hermes_gw.tools.custom.settings import Shell
from hermes_gw.tools.custom.templates import MISSING, Reference, Template, as_text, check_arguments, with_defaults

MAX_VALUE_BYTES = 100_000
"""Linux passes no more than 128 KB in one variable."""


def _checked(reference: Reference, place: Place, values: dict[str, Any], schema: dict[str, Any]) -> str:
    value = reference.find(values)
    text = "" if value is MISSING or value is None else as_text(value)
    if "\0" in text or len(text.encode()) > MAX_VALUE_BYTES:
        raise ToolError(f"`{reference}` must be at most {MAX_VALUE_BYTES:,} bytes of text, without a NUL character.")
    # Arithmetic evaluates what a variable holds, and in bash that can run a command.
    if place.arithmetic and not re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", text):
        raise ToolError(f"`{reference}` must be a whole number of at most 18 digits.")
    if place.option and isinstance(value, str) and value.startswith("-"):
        rule = schema.get("properties", {}).get(str(reference))
        if not (isinstance(rule, dict) and value in rule.get("enum", ())):
            raise ToolError(f"`{reference}` may not begin with a dash: the command would take it for an option.")
    return text


def shell_tool(definition: Shell, sandbox: Sandbox, timeout: float | None) -> Tool:
    if not definition.command.strip() or HOLE in definition.command:
        raise ValueError("`command` must be text, and not empty")
    template, schema = Template(definition.command), definition.input_schema
    if any(reference.is_secret for reference in template.references):
        raise ValueError("a secret cannot be given to the sandbox; only `http_api` tools may name one")
    check_arguments(template.references, schema)
    text = "".join(part if isinstance(part, str) else HOLE for part in template.parts)
    found = zip(template.references, places(text), strict=True) if template.references else ()
    variables = {f"HERMES_ARGUMENT_{number}": pair for number, pair in enumerate(found, 1)}
    spellings = (place.spelling % name for name, (_, place) in variables.items())
    code = re.sub(HOLE, lambda _: next(spellings), text)

    async def run(context: ToolContext, arguments: dict[str, Any]) -> Any:
        values = with_defaults(arguments, schema)
        environment = {name: _checked(*pair, values, schema) for name, pair in variables.items()}
        program = Program("shell", code, environment=environment, timeout=definition.timeout)
        return await output_of(sandbox, program, context)

    limited = structs.replace(definition, timeout=above(definition.timeout or timeout))
    return FunctionTool(limited, run, uses_workspace=True, unavailable=lacks(sandbox, "shell"))
