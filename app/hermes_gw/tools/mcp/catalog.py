"""From what a server lists to tools that every provider accepts. One bad tool is left out, and the rest stay."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hermes_gw.core.nesting import MAX_DEPTH, nested_deeper
from hermes_gw.tools.contract import Definition, validator_of
from hermes_gw.tools.mcp.settings import McpServerSettings
from hermes_gw.tools.registry import MCP_PREFIX

MAX_TOOLS = 1000
_LONGEST_NAME, _LONGEST_DESCRIPTION, _LARGEST_SCHEMA = 64, 10_000, 256 * 1024
_FOREIGN = re.compile(r"[^A-Za-z0-9_-]+")
_DRAFTS = (
    "https://json-schema.org/draft/2020-12/schema",
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-04/schema#",
)
_SECTIONS = ("annotations", "execution")
_VALUES = ("const", "default", "enum", "examples")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")

Action = Literal["call", "list_resources", "read_resource", "list_prompts", "get_prompt"]

_TEXT = {"type": "string"}
_PAGED = {"properties": {"cursor": _TEXT}}
_OURS: dict[Action, tuple[str, dict[str, Any]]] = {
    "list_resources": ("List the resources of {}, and the templates of further URIs.", _PAGED),
    "read_resource": ("Read a resource of {}.", {"properties": {"uri": _TEXT}, "required": ["uri"]}),
    "list_prompts": ("List the prompts of {}, with their arguments.", _PAGED),
    "get_prompt": (
        "Get a prompt of {}, filled in.",
        {"properties": {"name": _TEXT, "arguments": {"type": "object"}}, "required": ["name"]},
    ),
}


class Entry(Struct, frozen=True):
    definition: Definition
    action: Action
    remote_name: str = ""
    repeatable: bool = True
    """Whether running it twice does no harm."""


def local_name(server: str, name: str, *, marked: bool = False) -> str:
    """It depends on this name alone, so a tool that comes or goes renames no other, and a role's rule keeps its aim."""
    plain = f"{MCP_PREFIX}{server}_{_FOREIGN.sub('_', name)}"
    if not marked and len(plain) <= _LONGEST_NAME and not _FOREIGN.search(name):
        return plain
    return f"{plain[: _LONGEST_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _without_slips(schema: Any) -> Any:
    """Generators write null for a keyword that they lack, and some write draft 3's `required: true`."""
    if isinstance(schema, list):
        return [_without_slips(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in _VALUES and (value is not None or key in ("const", "default")):
            kept[key] = value
        elif key in _MAPS and isinstance(value, dict):
            kept[key] = {name: _without_slips(child) for name, child in value.items()}
        elif value is not None and not (key == "required" and isinstance(value, bool)):
            kept[key] = _without_slips(value)
    return kept


def _repaired(given: Any) -> dict[str, Any]:
    """A schema that we can check arguments against. Each provider's own demands are met in `models`."""
    if not isinstance(given, dict | None):
        raise ValueError("its schema is not an object")
    if nested_deeper(given, MAX_DEPTH - 8) or len(msgspec.json.encode(given)) > _LARGEST_SCHEMA:
        raise ValueError(f"its schema is larger than 256KB, or nested more than {MAX_DEPTH - 8} levels deep")
    schema: dict[str, Any] = {"type": "object"} | _without_slips(given or {})
    if isinstance(schema["type"], list) and "object" in schema["type"]:
        schema["type"] = "object"
    if schema["type"] != "object":
        raise ValueError("its schema does not describe an object")
    faults = []
    # Many are written in an older draft than they say.
    for candidate in (schema, *(schema | {"$schema": draft} for draft in _DRAFTS)):
        try:
            validator_of(candidate)
        except ValueError as error:
            faults.append(error)
        else:
            return candidate
    raise ValueError(f"its schema is {faults[0]}")


class Catalog:
    """One listing of one server."""

    def __init__(self, settings: McpServerSettings) -> None:
        self.left_out: list[str] = []
        self.seen = 0
        self._settings = settings
        self._entries: dict[str, Entry] = {}

    @property
    def entries(self) -> list[Entry]:
        """In an order of our own, since it is the order in every prompt."""
        return [self._entries[name] for name in sorted(self._entries)]

    def add(self, tool: Any) -> Entry | None:
        """A tool as it came over the wire."""
        self.seen += 1
        name = tool.get("name") if isinstance(tool, dict) else None
        try:
            if not name or not isinstance(name, str):
                raise ValueError("it has no name")
            entry = self._entry(name, tool)
        except ValueError as error:
            cause = "it holds text that is not Unicode" if isinstance(error, UnicodeError) else error
            self.left_out.append(f"{name!r:.80}: {cause}")
            return None
        self._entries[entry.definition.name] = entry
        return entry

    def _entry(self, name: str, tool: dict[str, Any]) -> Entry:
        ours = local_name(self._settings.id, name)
        hints, execution = (part if isinstance(part, dict) else {} for part in map(tool.get, _SECTIONS))
        if ours in self._entries:
            raise ValueError("another tool has its name")
        if execution.get("taskSupport") == "required":
            raise ValueError("it runs only as an MCP task")
        description = str(tool.get("description") or tool.get("title") or "")[:_LONGEST_DESCRIPTION].encode().decode()
        definition = self._definition(ours, name[:200], description, _repaired(tool.get("inputSchema")))
        return Entry(definition, "call", name, hints.get("readOnlyHint") is True or hints.get("idempotentHint") is True)

    def add_ours(self, actions: Iterable[Action]) -> None:
        """After the server's own tools, which keep their names."""
        server = self._settings.id
        for action in actions:
            name = local_name(server, action, marked=local_name(server, action) in self._entries)
            description, schema = _OURS[action]
            definition = self._definition(name, action, description.format(server), {"type": "object"} | schema)
            self._entries.setdefault(name, Entry(definition, action))

    def _definition(self, name: str, tag: str, description: str, schema: dict[str, Any]) -> Definition:
        settings = self._settings
        return Definition(
            name=name,
            description=description,
            category="mcp",
            tags=(settings.id, tag),
            input_schema=schema,
            permissions=settings.permissions,
            timeout=settings.timeout,
            max_calls_per_minute=settings.max_calls_per_minute,
            max_concurrency=settings.max_concurrency,
        )
