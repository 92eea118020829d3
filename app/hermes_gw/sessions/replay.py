"""A turn as its events tell it: the steps with their times, and the exact prompts."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

from hermes_gw.core.errors import NotFound
from hermes_gw.core.ids import moment
from hermes_gw.core.journal import Journal, Record
from hermes_gw.sessions import events as e
from hermes_gw.sessions.prompts import PromptReader
from hermes_gw.sessions.repository import no_such_session


class Span(Struct):
    id: str
    parent_id: str | None
    kind: str
    name: str
    start: datetime
    duration_ms: int
    details: Any
    """The event's header: usage, cost, outcome, and why the model was chosen."""


class Trace(Struct):
    trace_id: str
    session_id: str
    spans: list[Span]


class ReplayedTurn(Struct):
    trace_id: str
    at: datetime
    outcome: str
    prompts: list[Raw]


async def trace(journal: Journal, trace_id: str) -> Trace:
    """Headers alone make a trace, so it shows no text and outlives erasure."""
    rows = journal.lookup("SELECT session FROM turns WHERE id = ?", (trace_id,))
    if not rows:
        raise NotFound("There is no such trace.")
    records = await journal.read(e.stream_of(rows[0][0]))
    return Trace(trace_id, rows[0][0], _spans([r for r in records if getattr(r.event, "turn", None) == trace_id]))


def _spans(records: Sequence[Record[Any]]) -> list[Span]:
    first = records[0]
    last = next((record for record in records if isinstance(record.event, e.Ended)), records[-1])
    root = Span(
        str(first.version), None, "turn", first.event.payer.agent, moment(first.at), last.at - first.at, last.event
    )
    spans = [root]
    for record in records:
        match event := record.event:
            case e.Started():
                kind, name, start, duration = "queue", "waiting", first.at, record.at - first.at
            case e.Recalled():
                kind, name, start, duration = "memory", event.outcome, event.began, event.duration_ms
            case e.Ended(intent=e.Intent() as intent):
                began = next((r.at for r in records if isinstance(r.event, e.Started)), first.at)
                spans.insert(
                    1, Span("intent", root.id, "intent", intent.name, moment(began), intent.micros // 1000, intent)
                )
                continue
            case e.ModelCalled():
                kind, name, start, duration = "model", event.model, event.began, event.duration_ms
            case e.ApprovalAnswered():
                asked = next(r.at for r in records if isinstance(r.event, e.ApprovalAsked) and r.event.id == event.id)
                kind, name, start, duration = "approval", "waiting", asked, record.at - asked
            case e.StepEnded():
                kind, name, start, duration = "step", event.name, event.began, event.duration_ms
            case e.ToolFinished():
                kind, name, start, duration = "tool", event.tool, record.at - event.duration_ms, event.duration_ms
            case _:
                continue
        spans.append(Span(str(record.version), root.id, kind, name, moment(start), duration, event))
    return spans


async def turns(journal: Journal, session_id: str, skip: int, limit: int) -> list[ReplayedTurn]:
    records = await journal.read(e.stream_of(session_id))
    if not records or any(record.event.erases for record in records):
        raise no_such_session()
    accepted = [record for record in records if isinstance(record.event, e.Accepted)][skip : skip + limit]
    found = {r.event.turn: ReplayedTurn(r.event.turn, moment(r.at), "running", []) for r in accepted}
    reader = PromptReader(journal, records[0].event, records[0].stream)
    for record in records:
        references = reader.follow(record)
        if turn := found.get(getattr(record.event, "turn", "")):
            if references is not None:
                turn.prompts.append(Raw(reader.text(references)))
            if isinstance(record.event, e.Ended):
                turn.outcome = record.event.outcome
    return list(found.values())
