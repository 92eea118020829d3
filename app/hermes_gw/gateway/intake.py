"""Accepts a message: finds its session, checks it, admits it and stores it. Only then does the sender hear of it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from msgspec.structs import replace

from hermes_gw.access.roles import CHAT, PRIORITY
from hermes_gw.core import ids
from hermes_gw.core.errors import Conflict, NotFound, OverQuota, TooLarge, Unavailable
from hermes_gw.core.journal import Entry, Piece, digest_of
from hermes_gw.core.messages import File, Message
from hermes_gw.engine.live import LiveTurn
from hermes_gw.engine.options import NO_OPTIONS
from hermes_gw.engine.prompt import fixed_tokens, largest_prompt
from hermes_gw.engine.settings import AgentSettings
from hermes_gw.gateway.admission import Admission
from hermes_gw.gateway.agents import Agents
from hermes_gw.gateway.claims import CONVERSATION, IDEMPOTENCY, IDEMPOTENCY_HOLDS, Claimed, Claims, fingerprint
from hermes_gw.gateway.inbound import Idempotency, Inbound, Receipt
from hermes_gw.gateway.lanes import Lanes
from hermes_gw.models.catalog import Catalog
from hermes_gw.models.model import Model
from hermes_gw.models.sizes import message_tokens
from hermes_gw.sessions import events as e
from hermes_gw.sessions.editing import message_id, topic_of
from hermes_gw.sessions.prompts import own_scope
from hermes_gw.sessions.repository import Sessions, no_such_session
from hermes_gw.sessions.session import Session
from hermes_gw.tokens import Counter

# More text than this is counted off the loop.
_LONG_TEXT = 256 * 1024
# Below this size, a message is not kept waiting while a model is asked for its window.
_FITS_ANY_MODEL = 400

_Claim = Callable[[str, str], Awaitable[None]]
"""Claims a client's name for a session and turn, once they are admitted and before they are stored."""


class Intake:
    def __init__(
        self, sessions: Sessions, catalog: Catalog, agents: Agents, admission: Admission, lanes: Lanes
    ) -> None:
        self.open = True
        self._sessions = sessions
        self._catalog = catalog
        self._agents = agents
        self._admission = admission
        self._lanes = lanes
        self._claims = Claims(sessions.journal)

    def check_open(self) -> None:
        if not self.open:
            raise Unavailable("The gateway is stopping. Send this again shortly.", code="restarting", retry_after=5)

    async def submit(self, inbound: Inbound) -> Receipt:
        inbound.identity.require(CHAT)
        if inbound.options.priority in ("high", "urgent"):
            inbound.identity.require(PRIORITY)
        if inbound.idempotency is None:
            return await self._place(inbound, None)
        return await self._once(inbound, inbound.idempotency)

    async def _once(self, inbound: Inbound, idempotency: Idempotency) -> Receipt:
        stream = f"{IDEMPOTENCY}/{fingerprint(inbound.identity.user, idempotency.key)}"
        request = fingerprint(idempotency.key, idempotency.request)
        async with self._claims.lock(stream):
            earlier = self._claims.current(stream)
            if earlier is not None and self._sessions.clock() - earlier.at < IDEMPOTENCY_HOLDS:
                session = await self._sessions.load(earlier.event.session)
                turn = session.turns.get(earlier.event.turn)
                if (turn is not None or session.erased) and earlier.event.request != request:
                    raise Conflict("This Idempotency-Key was used for another request.", code="idempotency_conflict")
                if session.erased or session.status == "deleted":
                    raise no_such_session()
                # A failed call left nothing in any history, so its repeat can safely be a new try.
                if turn and not (session.created.kind == "call" and turn.ended and turn.ended.outcome != "answered"):
                    return Receipt(session, turn, self._lanes.live_turn(session, turn))
            return await self._place(
                inbound, lambda session, turn: self._claims.claim(stream, earlier, Claimed(session, turn, request))
            )

    async def _place(self, inbound: Inbound, claim: _Claim | None) -> Receipt:
        sessions, identity, name = self._sessions, inbound.identity, inbound.conversation
        if inbound.session_id is not None:
            return await self._accept(inbound, await sessions.owned(identity, inbound.session_id), claim)
        if name is None:
            return await self._accept(inbound, sessions.blank(inbound.channel), claim)
        if ids.is_id(name) and (session := await self._own_or_none(inbound, name)):
            return await self._accept_in_conversation(inbound, session, claim)
        stream = f"{CONVERSATION}/{fingerprint(identity.user, identity.key_id, name)}"
        async with self._claims.lock(stream):
            named = self._claims.current(stream)
            session = await self._own_or_none(inbound, named.event.session) if named else None
            if session is None:

                async def claim_both(session_id: str, turn: str) -> None:
                    await self._claims.claim(stream, named, Claimed(session_id))
                    if claim is not None:
                        await claim(session_id, turn)

                return await self._accept(inbound, sessions.blank(inbound.channel), claim_both)
        return await self._accept_in_conversation(inbound, session, claim)

    async def _own_or_none(self, inbound: Inbound, id: str) -> Session | None:
        try:
            return await self._sessions.owned(inbound.identity, id)
        except NotFound:
            return None

    async def _accept_in_conversation(self, inbound: Inbound, session: Session, claim: _Claim | None) -> Receipt:
        if inbound.agent == "" and session.agent_spoke:
            # A front end's side task, such as writing a title, is no part of the conversation with the agent.
            return await self._accept(replace(inbound, keep=False), self._sessions.blank(inbound.channel), claim)
        return await self._accept(inbound, session, claim)

    async def _accept(self, inbound: Inbound, session: Session, claim: _Claim | None) -> Receipt:
        self.check_open()
        identity, options = inbound.identity, inbound.options
        own = session.created.agent if session.version else ""
        agent = self._agents.find(inbound.agent if inbound.agent is not None else own or None)
        models = self._catalog.router.candidates(options.model or agent.model, agent.models)
        self._check_takes_messages(session)
        now, counter = self._sessions.clock(), models[0].counter
        messages = await _stamped(inbound.messages, now, counter)
        history = await _stamped(inbound.history, now, counter) if inbound.history and not session.turns else []
        if inbound.keep:
            await self._check_fits(inbound, agent, messages, models)
        payer = e.Payer(session.created.user if session.version else identity.user, agent.name, inbound.channel)
        degraded = await self._admission.admit(payer, session, options.priority)
        id = ids.trace_id(now)
        live = self._lanes.live[id] = LiveTurn(inbound.streaming, None if inbound.keep else history)
        if not session.open_turns:
            self._agents.fresh[id] = identity, options
        accepted = e.Accepted(id, payer, identity.key_id, True, inbound.reply_to, degraded, identity.personal)
        try:
            self.check_open()
            if claim is not None:
                await claim(session.id, id)
            await self._sessions.change(session, lambda: self._entries(inbound, session, accepted, messages, history))
        except BaseException:
            del self._lanes.live[id]
            self._agents.fresh.pop(id, None)
            self._admission.leave(payer, session.id)
            raise
        self._lanes.wake(session)
        return Receipt(session, session.turns[id], live)

    def _check_takes_messages(self, session: Session) -> None:
        if session.erased or session.status == "deleted":
            raise no_such_session()
        if session.status == "paused":
            raise Conflict("The session is paused. Resume it first.", code="session_paused")
        self._sessions.check_room(session)
        limit = self._sessions.settings.max_waiting
        if limit is not None and len(session.open_turns) > limit:
            raise OverQuota(
                f"{limit} messages are already waiting in this session.", code="session_busy", retry_after=2
            )

    async def _check_fits(
        self, inbound: Inbound, agent: AgentSettings, messages: Sequence[Message], models: Sequence[Model]
    ) -> None:
        """Refusing before anything is stored leaves the session usable. Results of tools can be cut; words cannot."""
        size = fixed_tokens(agent, inbound.options, models[0].counter)
        size += sum(message.tokens for message in messages if message.role != "tool")
        if size <= _FITS_ANY_MODEL and all(size <= largest_prompt(model.endpoint.window) for model in models):
            return
        await asyncio.gather(*(model.prepare() for model in models if not model.prepared))
        window = max(model.endpoint.window for model in models)
        if size > largest_prompt(window):
            raise TooLarge(
                f"With its instructions, the message takes about {size:,} tokens, and the model's window holds "
                f"{window:,}, answer included. Send a shorter one. Nothing was stored.",
                code="context_length_exceeded",
            )

    def _entries(
        self, inbound: Inbound, session: Session, accepted: e.Accepted, messages: list[Message], history: list[Message]
    ) -> list[Entry]:
        self._check_takes_messages(session)
        entries, payer = [], accepted.payer
        if inbound.keep and not session.turns and not session.view.length:
            messages = [*history, *messages]
        elif inbound.conversation is not None and not session.open_turns:
            messages = messages[_sent_before(session, messages) :]
        if session.version:
            created = session.created
            if session.status == "archived":
                entries.append(e.entry(e.StatusChanged("active")))
            if not session.turns and not session.labels.topic:
                entries.append(
                    e.entry(e.Labelled(session.important), e.Labels(topic_of(messages), session.labels.tags))
                )
        else:
            created = e.Created(payer.user, payer.agent, payer.channel, "kept" if inbound.keep else "call")
            entries.append(e.entry(created, e.Labels(topic_of(messages)) if inbound.keep else None))
        pieces: tuple[Piece, ...] = ()
        # A call whose client keeps the history is never resumed, so its options need not be kept.
        if inbound.keep and inbound.options != NO_OPTIONS:
            data = msgspec.json.encode(inbound.options)
            pieces = (Piece(own_scope(created, session.stream), digest_of(data), data),)
        if session.open_turns:
            accepted = replace(accepted, started=False)
        return [*entries, e.entry(accepted, e.Input(tuple(messages), pieces[0].digest if pieces else None), pieces)]


def _sent_before(session: Session, messages: Sequence[Message]) -> int:
    """How many of the messages already end the session, unanswered: a client sends them again after a failure."""
    view = session.view
    ending = session.transcript.messages(view, max(0, view.length - min(len(messages), 64)))
    last, sent = ([(message.role, message.parts) for message in some] for some in (ending, messages))
    return next((count for count in range(len(last), 0, -1) if last[-count:] == sent[:count]), 0)


async def _stamped(messages: Sequence[Message], now: int, counter: Counter) -> list[Message]:
    def stamp() -> list[Message]:
        return [replace(m, id=message_id(), at=now, tokens=message_tokens(m.parts, counter)) for m in messages]

    size = 0
    for message in messages:
        for part in message.parts:
            size += 100 + (len(part.data) if isinstance(part, File) else len(getattr(part, "text", "")))
    return await asyncio.to_thread(stamp) if size > _LONG_TEXT else stamp()
