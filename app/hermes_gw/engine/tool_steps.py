"""Runs the tool calls of one step. A call's start is on disk before it runs, so after a crash it is not run again."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial

import msgspec

from hermes_gw.core.errors import OverQuota
from hermes_gw.core.journal import Entry
from hermes_gw.core.messages import Message, ToolCall, ToolResult
from hermes_gw.core.tools import ToolContext, ToolError, ToolSpec
from hermes_gw.engine.context import Job, Services
from hermes_gw.engine.live import Stopped, ToolProgress
from hermes_gw.engine.window import cut_text
from hermes_gw.models.model import Model
from hermes_gw.models.repair import INTERRUPTED, parse_arguments
from hermes_gw.models.sizes import message_tokens
from hermes_gw.sessions import events as e
from hermes_gw.sessions.editing import message_id

_AT_ONCE = 8
# Steps in a row in which no call could run, before the turn gives up.
_MAX_FRUITLESS = 3


def offered_tools(services: Services, job: Job) -> list[ToolSpec]:
    """The agent's tools that the caller may use. A client's own tool of the same name takes the place of ours."""
    if services.toolset is None or job.turn.accepted.degraded or not job.agent.tools:
        return []
    theirs = {tool.name for tool in job.options.tools}
    return [
        tool
        for tool in services.toolset.offered(job.identity)
        if tool.name not in theirs and any(fnmatchcase(tool.name, pattern) for pattern in job.agent.tools)
    ]


class ToolSteps:
    def __init__(self, services: Services, job: Job, own: Sequence[ToolSpec], notices: list[str]) -> None:
        self._services = services
        self._job = job
        self._own = {tool.name for tool in own}
        self._theirs = {tool.name for tool in job.options.tools}
        self._notices = notices
        self._last_calls: Counter[tuple[str, bytes]] = Counter()
        self._fruitless = 0

    def is_ours(self, call: ToolCall) -> bool:
        """A name that nobody offered is ours to refuse, unless this is a plain call, which adds nothing of ours."""
        return bool(self._job.agent.name) and call.name not in self._theirs

    async def run(self, model: Model, budget: int) -> None:
        """Give every call of ours in the model's last message a result. Raises Stopped at a limit."""
        job, turn = self._job, self._job.turn
        assert turn.answer is not None
        self._model, self._limit = model, min(job.limits.max_result_tokens, budget // 4)
        calls = {n: c for n, c in enumerate(turn.answer.tool_calls) if self.is_ours(c) and n not in turn.calls_finished}
        repeats = self._count_repeats(calls.values())
        refusals = {n: reason for n, call in calls.items() if (reason := self._refusal(n, call, repeats))}
        ready = {n: call for n, call in calls.items() if n not in refusals}
        try:
            if ready:
                self._services.allowance.check_tool_calls(turn.accepted.payer, job.session, len(ready))
        except OverQuota as error:
            refusals, ready = refusals | dict.fromkeys(ready, f"Not run: {error.message}"), {}
            if error.message not in self._notices:
                self._notices.append(error.message)
        with job.live:  # A stop that came meanwhile is heard before anything starts.
            entries = [self._finished(n, calls[n], reason, ok=False) for n, reason in refusals.items()]
            entries += (e.entry(e.ToolStarted(turn.id, turn.accepted.payer, call.name, n)) for n, call in ready.items())
        await self._services.commit(job.session, lambda: entries, job.live)
        await self._run_all(ready)
        self._fruitless = 0 if ready else self._fruitless + 1
        if self._fruitless >= _MAX_FRUITLESS:
            raise Stopped(
                f"The turn was ended: {_MAX_FRUITLESS} times in a row, the model asked for calls that could not be run."
            )

    def _count_repeats(self, calls: Iterable[ToolCall]) -> Counter[tuple[str, bytes]]:
        """In how many steps in a row each call has now been made."""
        self._last_calls = Counter({key: self._last_calls[key] + 1 for key in map(_key, calls)})
        return self._last_calls

    def _refusal(self, n: int, call: ToolCall, repeats: Counter[tuple[str, bytes]]) -> str | None:
        turn = self._job.turn
        if n in turn.calls_started:
            return INTERRUPTED
        if call.name not in self._own:
            return "Not run: there is no such tool."
        if parse_arguments(call.arguments) is None:
            cut = turn.answer is not None and turn.answer.finish == "length"
            return f"Not run: the arguments {'were cut off at the output limit' if cut else 'are not a JSON object'}."
        if repeats[_key(call)] > self._job.limits.max_repeats:
            return "Not run: the same call was just made several times. Use its result, or answer."
        return None

    async def _run_all(self, ready: dict[int, ToolCall]) -> None:
        job, slots = self._job, asyncio.Semaphore(_AT_ONCE)
        running = {asyncio.create_task(self._run_one(n, call, slots)): n for n, call in ready.items()}
        try:
            while running:
                with job.live:
                    done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                await self._services.commit(job.session, partial(list, [task.result() for task in done]), job.live)
                running = {task: n for task, n in running.items() if task not in done}
        except (Stopped, asyncio.CancelledError) as ending:
            for task in running:
                task.cancel()
            outcomes = await asyncio.gather(*running, return_exceptions=True)
            if isinstance(ending, Stopped):
                closed = [
                    outcome if isinstance(outcome, Entry) else self._finished(n, ready[n], INTERRUPTED, ok=False)
                    for n, outcome in zip(running.values(), outcomes, strict=True)
                ]
                await self._services.commit(job.session, lambda: closed, job.live)
            raise

    async def _run_one(self, n: int, call: ToolCall, slots: asyncio.Semaphore) -> Entry:
        job, toolset = self._job, self._services.toolset
        assert toolset is not None
        async with slots:
            job.live.emit(ToolProgress(call.name, "started"))
            began, ok = time.monotonic(), False
            try:
                context = ToolContext(job.identity, job.session.id, job.turn.id)
                text, ok = await toolset.call(context, call.name, parse_arguments(call.arguments) or {}), True
            except ToolError as error:
                text = f"Error: {error}"
            except Exception as error:
                self._services.log.exception("tool_crashed", error, trace_id=job.turn.id, tool=call.name)
                text = "Error: the tool failed unexpectedly."
        job.live.emit(ToolProgress(call.name, "finished" if ok else "failed"))
        return self._finished(n, call, text, ok, round((time.monotonic() - began) * 1000))

    def _finished(self, n: int, call: ToolCall, text: str, ok: bool, duration_ms: int = 0) -> Entry:
        counter = self._model.counter
        text = self._services.log.redact(text.encode(errors="replace").decode())
        if (tokens := counter.count(text)) > self._limit:
            text = cut_text(text, tokens, self._limit, counter)
        parts = (ToolResult(call.id, call.name, text, ok),)
        message = Message("tool", parts, message_id(), self._services.sessions.clock(), message_tokens(parts, counter))
        # A header outlives erasure, so it may not hold a name that the model made up.
        name = call.name if call.name in self._own else ""
        return e.entry(e.ToolFinished(self._job.turn.id, name, n, ok, duration_ms), e.Output(message))


def _key(call: ToolCall) -> tuple[str, bytes]:
    return call.name, msgspec.json.encode(parse_arguments(call.arguments), order="sorted")
