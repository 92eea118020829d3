"""What was said in a turn: its exact prompts, what was injected, the reasoning, each tool call, and the answer."""

import asyncio
import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from hermes_gw.core.errors import NotFound
from hermes_gw.core.journal import Journal, Record
from hermes_gw.core.messages import Message, Reasoning
from hermes_gw.insight.turns import TurnFilter, TurnRow, Turns
from hermes_gw.memory.wording import CLOSING, OPENING
from hermes_gw.models.formats.readback import read_back
from hermes_gw.models.repair import parse_arguments
from hermes_gw.sessions import events as e
from hermes_gw.sessions.prompts import PromptReader
from hermes_gw.sessions.repository import no_such_session

SEARCHED_AT_ONCE = 5000
"""Text has no index, since one would outlive erasure. A page reads so many turns, and its cursor goes on from there."""
_BATCH = 250
_BACKGROUND = re.compile(f"{re.escape(OPENING)}(.*?){re.escape(CLOSING)}", re.DOTALL)


class ReplayedCall(Struct):
    tool: str
    arguments: Any
    result: Any = None
    """As the model read it; for a step of a plan, the step's."""
    outcome: str = "pending"
    source: str = "model"


class ReplayedTurn(TurnRow, frozen=True, kw_only=True):
    message: str
    injected: list[str]
    """The memories and passages in its last prompt."""
    reasoning: list[str]
    tool_calls: list[ReplayedCall]
    answer: str | None
    error: str | None
    prompts: list[Raw]
    """Every model call's request, byte for byte."""
    purposes: list[str]
    """Of each of `prompts`."""


class _Reading:
    """One turn, as its records come."""

    def __init__(self, row: TurnRow) -> None:
        self.row = row
        self.message = ""
        self.answer: Message | None = None
        self.error: str | None = None
        self.reasoning: list[str] = []
        self.calls: list[ReplayedCall] = []
        self.prompts: list[bytes] = []
        self.purposes: list[str] = []
        self._open: dict[int, ReplayedCall] = {}

    def read(self, record: Record[Any]) -> None:
        match event := record.event:
            case e.Accepted():
                self.message = "\n\n".join(message.text for message in e.body_of(record, e.Input).messages[-1:])
            case e.ModelCalled() | e.Planned():
                self._said(e.body_of(record, e.Call))
            case e.ToolStarted() | e.ToolFinished():
                self._called(event, e.body_of(record, e.Output))
            case e.StepEnded() if record.body and event.call in self._open:
                step = e.body_of(record, e.StepResult)
                self._open[event.call].result = step.error or Raw(step.json)
            case e.Ended() if record.body:
                self.error = e.body_of(record, e.Ending).error
            case _:
                pass

    def _said(self, call: e.Call) -> None:
        for message in filter(None, (call.message, call.unused)):
            self.reasoning += (part.text for part in message.parts if isinstance(part, Reasoning) and part.text)
        if call.message is not None:
            self.answer = call.message
            for place, asked in enumerate(call.message.tool_calls):
                arguments = parse_arguments(asked.arguments)
                self._open[place] = ReplayedCall(asked.name, asked.arguments if arguments is None else arguments)
                self.calls.append(self._open[place])

    def _called(self, event: e.ToolStarted | e.ToolFinished, output: e.Output) -> None:
        if event.call not in self._open:
            self._open[event.call] = ReplayedCall(event.tool, output.arguments and Raw(output.arguments))
            self.calls.append(self._open[event.call])
        call = self._open[event.call]
        call.source = event.source
        if isinstance(event, e.ToolFinished):
            call.outcome, call.result = event.outcome, output.message and output.message.text

    def replayed(self) -> ReplayedTurn:
        answers = [prompt for prompt, purpose in zip(self.prompts, self.purposes, strict=True) if purpose == "answer"]
        said = read_back(answers[-1]).messages if answers and b"<background>" in answers[-1] else ()
        blocks = [block for message in said if message.role == "user" for block in _BACKGROUND.findall(message.text)]
        return ReplayedTurn(
            *msgspec.structs.astuple(self.row),
            message=self.message,
            injected=[entry.removeprefix("- ") for block in blocks for entry in re.split(r"\n(?=- )", block)],
            reasoning=self.reasoning,
            tool_calls=self.calls,
            answer=self.answer.text if self.answer and self.row.outcome != "failed" else None,
            error=self.error,
            prompts=list(map(Raw, self.prompts)),
            purposes=self.purposes,
        )


class Replay:
    def __init__(self, journal: Journal, turns: Turns) -> None:
        self._journal = journal
        self._turns = turns

    async def _records(self, session_id: str) -> list[Record[Any]]:
        records = await self._journal.read(e.stream_of(session_id))
        if not records or any(record.event.erases for record in records):
            raise no_such_session()
        return records

    def _replayed(self, records: Sequence[Record[Any]], rows: Collection[TurnRow]) -> list[ReplayedTurn]:
        readings = {row.turn_id: _Reading(row) for row in rows}
        reader = PromptReader(self._journal, records[0].event, records[0].stream)
        for record in records:
            references = reader.follow(record)
            if reading := readings.get(getattr(record.event, "turn", "")):
                reading.read(record)
                if references is not None:
                    reading.prompts.append(reader.text(references))
                    reading.purposes.append(record.event.purpose)
        return [reading.replayed() for reading in readings.values()]

    async def of_session(self, id: str, skip: int, limit: int) -> list[ReplayedTurn]:
        records = await self._records(id)
        ids = [record.event.turn for record in records if isinstance(record.event, e.Accepted)][skip : skip + limit]
        return self._replayed(records, list(map(self._turns.find, ids)))

    async def of_turn(self, row: TurnRow) -> ReplayedTurn:
        try:
            return self._replayed(await self._records(row.session_id), [row])[0]
        except NotFound:
            raise NotFound("The turn's session has been erased. Only its trace is left.", code="erased") from None

    async def search(
        self, filter: TurnFilter, text: str | None, before: str | None, limit: int
    ) -> tuple[list[TurnRow], str | None]:
        """Turns that still have their text, newest first, and the cursor from which to go on."""
        found: list[TurnRow] = []
        words = (text or "").casefold().split()
        for _ in range(SEARCHED_AT_ONCE // _BATCH):
            rows = await self._turns.listing(filter, before, _BATCH)
            for row in rows:
                exists = self._journal.lookup("SELECT 1 FROM sessions WHERE id = ?", (row.session_id,))
                if exists and (not words or await self._says(row, words)):
                    if len(found) == limit:
                        return found, found[-1].turn_id
                    found.append(row)
            if len(rows) < _BATCH:
                return found, None
            before = rows[-1].turn_id
            await asyncio.sleep(0)
        return found, before

    async def _says(self, row: TurnRow, words: list[str]) -> bool:
        """Whether all the words are in the turn's messages: the user's, the model's or a tool's."""
        stream, texts = e.stream_of(row.session_id), list[str]()
        bodies = await self._journal.bodies(stream, range(row.first_version, row.last_version + 1))
        for version, body in bodies.items():
            record = self._journal.record(stream, version)
            if record is not None and getattr(record.event, "turn", None) == row.turn_id:
                record.body = body
                texts += (message.text for message in _messages(record))
        said = "\n".join(texts).casefold()
        return all(word in said for word in words)

    async def of_rows(self, rows: Sequence[TurnRow]) -> list[ReplayedTurn]:
        found: dict[str, ReplayedTurn] = {}
        for id in dict.fromkeys(row.session_id for row in rows):
            own = [row for row in rows if row.session_id == id]
            found |= {turn.turn_id: turn for turn in self._replayed(await self._records(id), own)}
        return [found[row.turn_id] for row in rows]


def _messages(record: Record[Any]) -> Sequence[Message]:
    match record.event:
        case e.Accepted():
            return e.body_of(record, e.Input).messages
        case e.ModelCalled():
            return list(filter(None, [e.body_of(record, e.Call).message]))
        case e.ToolFinished():
            return list(filter(None, [e.body_of(record, e.Output).message]))
        case _:
            return ()
