"""Makes a copy of any transcript valid for one model. The stored transcript is never changed.

What every format may then rely on:
- it starts with a user's message, and user and assistant alternate, counting an assistant's tool steps as one turn;
- a message with tool calls is followed by one `tool` message per call, in the calls' order, each with one result;
- after results comes an assistant's message, or the end;
- call ids are unique and, like tool names, of letters, digits, `_` and `-`; arguments are a JSON object;
- no message is empty, no text is blank, and only a user's message holds images, files or foreign parts;
- reasoning and opaque fields are those that this model made, or that a client sent with its own history.
"""

import hashlib
import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from hermes_gw.core.messages import File, Foreign, Image, Message, Part, Reasoning, Text, ToolCall, ToolResult, said
from hermes_gw.core.nesting import MAX_DEPTH, nested_deeper

INTERRUPTED = "The call was interrupted; its outcome is unknown."
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_OBJECT = msgspec.json.Decoder(dict[str, object])

CLIENT = ""
"""The origin of reasoning that a client sent back with its own history."""


class Target(msgspec.Struct, frozen=True):
    """What the model at hand takes."""

    name: str
    vision: bool = True
    tools: bool = True
    short_ids: bool = False
    reasoning: bool = True


def parse_arguments(arguments: str) -> dict[str, object] | None:
    try:
        parsed = _OBJECT.decode(arguments)
    except (msgspec.DecodeError, RecursionError):
        return None
    return None if nested_deeper(parsed, MAX_DEPTH) else parsed


def repair(messages: Sequence[Message], target: Target) -> list[Message]:
    valid: list[Message] = []
    used_ids: set[str] = set()
    for index, message in enumerate(messages):
        parts = message.parts
        if message.role == "tool":
            continue  # Each result is fetched by its call, below; one without a call is dropped.
        if len(parts) == 1 and type(parts[0]) is Text and parts[0].text and not parts[0].text.isspace():
            _add(valid, message)
        elif message.role == "user":
            _add(valid, replace(message, parts=_user_parts(parts, target)))
        else:
            _add_step(valid, message, _results_after(messages, index), used_ids, target)
    if not valid:
        valid.append(said("user", "(empty message)"))
    return valid


def _add(valid: list[Message], message: Message) -> None:
    previous = valid[-1].role if valid else None
    if previous == message.role:
        parts = valid[-1].parts + message.parts
        # Reasoning must lead a message, and stands only for the message that it was made for.
        own = [part for part in message.parts if isinstance(part, Reasoning)]
        valid[-1] = replace(message, parts=(*own, *(part for part in parts if not isinstance(part, Reasoning))))
        return
    if previous is None and message.role == "assistant":
        valid.append(said("user", "(start of the conversation)"))
    elif previous == "tool" and message.role == "user":
        valid.append(said("assistant", "(no answer was given)"))
    valid.append(message)


def _user_parts(parts: Sequence[Part], target: Target) -> tuple[Part, ...]:
    kept: list[Part] = []
    for part in parts:
        if isinstance(part, Image):
            kept.append(part if target.vision else Text("[an image, which this model cannot see]"))
        elif isinstance(part, File):
            kept.append(_file(part, target))
        elif isinstance(part, Foreign) or (isinstance(part, Text) and part.text.strip()):
            kept.append(part)
    return tuple(kept) or (Text("(empty message)"),)


def _file(file: File, target: Target) -> Part:
    """Text is quoted, since every model reads that. Only a PDF stays a file."""
    if file.media_type == "application/pdf" and target.vision:
        return file
    text = file.text
    if text is None:
        return Text(f"[the file {file.name} ({file.media_type}), which this model cannot read]")
    return Text(f"[the file {file.name}]\n{text}")


def _results_after(messages: Sequence[Message], index: int) -> list[ToolResult]:
    results: list[ToolResult] = []
    for position in range(index + 1, len(messages)):
        if messages[position].role != "tool":
            break
        results += (part for part in messages[position].parts if isinstance(part, ToolResult))
    return results


def _add_step(
    valid: list[Message], message: Message, results: list[ToolResult], used_ids: set[str], target: Target
) -> None:
    thoughts = [
        part
        for part in message.parts
        if isinstance(part, Reasoning) and target.reasoning and part.origin in (target.name, CLIENT)
    ]
    texts = [part for part in message.parts if isinstance(part, Text) and part.text.strip()]
    by_call: dict[str, list[ToolResult]] = {}
    for result in reversed(results):
        by_call.setdefault(result.call_id, []).append(result)
    calls, answers = [], []
    for stored in message.tool_calls:
        call = _valid_call(stored, used_ids, target)
        found = by_call.get(stored.id)
        result = found.pop() if found else ToolResult("", "", INTERRUPTED, ok=False)
        calls.append(call)
        answers.append(ToolResult(call.id, call.name, result.text if result.text.strip() else "(no output)", result.ok))
    if calls and not target.tools:
        notes = [Text(f"[called {c.name} with {c.arguments}: {a.text}]") for c, a in zip(calls, answers, strict=True)]
        _add(valid, replace(message, parts=(*texts, *notes)))
    elif texts or calls:
        _add(valid, replace(message, parts=(*thoughts, *texts, *calls)))
        valid.extend(Message("tool", (answer,)) for answer in answers)


def _valid_call(call: ToolCall, used_ids: set[str], target: Target) -> ToolCall:
    id = call.id
    # A new id depends only on what precedes it, so the prompt's prefix stays the same from turn to turn.
    while id in used_ids or not (_SHORT_ID if target.short_ids else _ID).fullmatch(id):
        id = hashlib.sha256(f"{id}/{len(used_ids)}".encode()).hexdigest()[:9]
    used_ids.add(id)
    name = _NOT_IN_NAME.sub("_", call.name)[:64] or "unnamed"
    arguments = call.arguments if parse_arguments(call.arguments) is not None else "{}"
    opaque = call.opaque if target.reasoning and call.origin in (target.name, None) else None
    return ToolCall(id, name, arguments, opaque, call.origin)
