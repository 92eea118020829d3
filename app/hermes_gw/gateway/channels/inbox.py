"""The one way in for every platform: check, store, and only then let the adapter acknowledge. The work comes after.

Nothing that an unknown sender writes is stored, and none of it reaches a model.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from hermes_gw.access.accounts import Accounts
from hermes_gw.access.pairing import Details, Pairings
from hermes_gw.channels.contract import Incoming
from hermes_gw.channels.errors import TryLater
from hermes_gw.core.errors import StorageError, VersionConflict
from hermes_gw.core.ids import HOUR
from hermes_gw.core.journal import Entry
from hermes_gw.core.rates import SlidingMinute
from hermes_gw.core.recent import Recent
from hermes_gw.engine.context import Services
from hermes_gw.gateway import phrases as p
from hermes_gw.gateway.channels import events as c
from hermes_gw.gateway.channels.channel import Channel, backoff
from hermes_gw.gateway.channels.posts import Posts
from hermes_gw.gateway.claims import fingerprint
from hermes_gw.gateway.commands import URGENT, command_in

MAX_WAITING = 1000
"""In one chat. Past it, the platform is asked to deliver again later."""
MAX_BOT_RUN = 5
"""Messages of other bots that are answered in one chat before a person must speak again."""
_MAX_SENDER = 320
_REMINDER_MS = HOUR // 6
_STRANGERS_A_MINUTE = 30
_URGENT = "!"
# A stop is meant for the message just before it too, if that is only a moment from its turn.
_URGENT_PATIENCE = 2

Handle = Callable[[Channel, str, Incoming], Awaitable[None]]


class Inbox:
    def __init__(
        self,
        services: Services,
        channels: Mapping[str, Channel],
        accounts: Accounts,
        pairings: Pairings,
        posts: Posts,
        handle: Handle,
    ) -> None:
        self.tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        self.open = False
        self._services = services
        self._journal = services.sessions.journal
        self._channels = channels
        self._accounts = accounts
        self._pairings = pairings
        self._posts = posts
        self._handle = handle
        self._order = 0
        self._minutes: Recent[tuple[str, str], SlidingMinute] = Recent(50_000)
        self._bot_runs: Recent[tuple[str, str], int] = Recent(10_000)

    async def take(self, channel: Channel, message: Incoming) -> None:
        outcome = await self._sort(channel, fingerprint(channel.name, message.id), message)
        self._services.metrics.channel_event(channel.name, outcome)

    async def _sort(self, channel: Channel, id: str, message: Incoming) -> str:
        settings, to, now = channel.settings, message.address, channel.now()
        if self._journal.record(f"{c.INBOX}/{id}") is not None:
            return "duplicate"
        if not message.from_bot:
            self._bot_runs.pop((to.channel, to.chat), None)
        named = 0 < len(message.sender) <= _MAX_SENDER and message.sender.isprintable()
        if not named or (to.group and not (settings.groups and message.mentioned)):
            return "ignored"
        if message.from_bot and not (settings.bots and self._bot_runs.get((to.channel, to.chat), 0) < MAX_BOT_RUN):
            return "ignored"
        language = p.language_of(message.text, message.language)
        if not await self._accounts.admit(channel.name, message.sender):
            if not message.from_bot:
                await self._greet(channel, message, language)
            return "unknown_sender"
        command = command_in(message.text)
        urgent = command is not None and command.name in URGENT
        if not self._within(channel, message.sender + _URGENT * urgent, settings.max_messages_per_minute):
            told = p.TOO_FAST.say(language, limit=settings.max_messages_per_minute)
            await self._tell(fingerprint(to.channel, message.sender, f"fast {now // 60_000}"), message, told)
            return "too_fast"
        if settings.max_age and message.at and now - message.at > settings.max_age.ms:
            await self._tell(fingerprint(to.channel, to.chat, f"old {now // HOUR}"), message, p.TOO_OLD.say(language))
            return await self._store(id, Entry(c.Handled()), "too_old")
        said = "\n".join([message.text, message.quote, *(file.name for file in message.attachments)])
        if any(rule.search(said) for rule in channel.blocked):
            await self._tell(id, message, p.BLOCKED.say(language))
            return await self._store(id, Entry(c.Handled()), "blocked")
        if message.from_bot:
            self._bot_runs.keep((to.channel, to.chat), self._bot_runs.get((to.channel, to.chat), 0) + 1)
        lane = fingerprint(to.chat, to.thread or "") + _URGENT * urgent
        sql = "SELECT count(*) FROM inbox WHERE channel = ? AND lane = ?"
        if self._journal.lookup(sql, (channel.name, lane))[0][0] >= MAX_WAITING:
            raise TryLater(f"{MAX_WAITING} messages of one chat are waiting")
        self._order = max(self._order + 1, 1000 * now)
        body = msgspec.msgpack.encode(replace(message, language=language))
        try:
            return await self._store(id, Entry(c.Received(channel.name, lane, self._order), body), "received")
        finally:  # It is stored even if the adapter has just been cancelled.
            self.wake(channel.name, lane)

    async def _store(self, id: str, entry: Entry, outcome: str) -> str:
        try:
            await self._journal.append(f"{c.INBOX}/{id}", 0, [entry])
        except VersionConflict:
            return "duplicate"
        return outcome

    def _within(self, channel: Channel, who: str, limit: int | None) -> bool:
        key, now = (channel.name, who), time.monotonic()
        minute = self._minutes.get(key) or self._minutes.keep(key, SlidingMinute())
        if limit is not None and minute.wait(now, limit):
            return False
        if limit is not None:
            minute.take(now)
        return True

    async def _tell(self, id: str, message: Incoming, text: str) -> None:
        if not self._posts.exists(id):
            user = self._accounts.user_of(message.address.channel, message.sender) or ""
            await self._posts.queue(id, message.address, user, c.Letter(text))

    async def _greet(self, channel: Channel, message: Incoming, language: str) -> None:
        """Anyone can make the gateway say this, so it is said seldom."""
        to = message.address
        id = fingerprint(to.channel, to.chat, message.sender, f"greeting {channel.now() // _REMINDER_MS}")
        if self._posts.exists(id) or not self._within(channel, "", _STRANGERS_A_MINUTE):
            return
        if to.group:
            await self._tell(id, message, p.PAIR_IN_PRIVATE.say(language))
        elif code := await self._pairings.ask(message.sender, Details(message.name[:100], to, language)):
            await self._tell(id, message, p.PAIRING.say(language, code=code))
        else:
            channel.warn("too many pairing codes are open, so unknown senders get none; see `hermes-gw pairing list`")

    def wake(self, channel: str, lane: str) -> None:
        if self.open and channel in self._channels and (channel, lane) not in self.tasks:
            self.tasks[channel, lane] = asyncio.create_task(self._run(channel, lane))

    async def resume(self) -> None:
        for channel, lane in await self._journal.query("SELECT DISTINCT channel, lane FROM inbox"):
            self.wake(channel, lane)

    async def _run(self, name: str, lane: str) -> None:
        sql, faults = "SELECT id FROM inbox WHERE channel = ? AND lane = ? ORDER BY place LIMIT 1", 0
        try:
            while (
                self.open
                and (channel := self._channels.get(name))
                and (rows := self._journal.lookup(sql, (name, lane)))
            ):
                if lane.endswith(_URGENT) and (before := self.tasks.get((name, lane.removesuffix(_URGENT)))):
                    await asyncio.wait([before], timeout=_URGENT_PATIENCE)
                try:
                    await self._work(channel, rows[0][0])
                    faults = 0
                except StorageError as error:
                    self._services.log.error("store_failed", channel=name, cause=error.message)
                    await asyncio.sleep(backoff(faults := faults + 1))
        finally:
            del self.tasks[name, lane]

    async def _work(self, channel: Channel, id: str) -> None:
        record = self._journal.record(f"{c.INBOX}/{id}", 1)
        if record is not None and record.body is not None:
            message = msgspec.msgpack.decode(record.body, type=Incoming)
            try:
                await self._handle(channel, id, message)
            except StorageError:
                raise
            except Exception as error:  # One message's fault must not block its chat for good.
                self._services.log.exception("message_crashed", error, channel=channel.name)
                await self._tell(id, message, p.FAULT.say(message.language))
        await self._close(id)

    async def _close(self, id: str) -> None:
        with suppress(VersionConflict):
            await self._journal.append(f"{c.INBOX}/{id}", 1, [Entry(c.Handled())])

    async def expire(self, now: int) -> None:
        """Messages wait for a channel that has left the configuration until their ids would be forgotten."""
        for (id,) in await self._journal.query("SELECT id FROM inbox WHERE at <= ?", (now - c.REMEMBERED,)):
            await self._close(id)
        await self._journal.expire_claims(f"{c.INBOX}/", now - c.REMEMBERED)
