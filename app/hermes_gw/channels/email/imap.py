"""One IMAP connection. imaplib speaks the protocol on a thread, over a socket that belongs to the loop.

So connecting and waiting take no thread, and closing the socket ends whatever the thread is doing.
"""

import asyncio
import imaplib
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import format_datetime
from typing import Any, TypeVar

from hermes_gw.channels.email.settings import EmailSettings
from hermes_gw.channels.errors import BadCredentials, TryLater
from hermes_gw.outbound.client import Routes
from hermes_gw.outbound.tunnel import tunnel

T = TypeVar("T")

READ_SECONDS = 60.0
_LONGEST_LINE = 4 * 1024**2
_PASSING = re.compile(r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]")


def explain(error: BaseException, server: str) -> str:
    """Why a mail server cannot be talked to."""
    cause = error.__cause__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        reason = cause.verify_message
        return f"the certificate of {server} is not trusted ({reason}); name its authority in outbound.ca_file"
    if isinstance(cause, ssl.SSLError):
        return f"the TLS handshake with {server} failed; is `starttls` right for that port?"
    if isinstance(error, TimeoutError):
        return f"{server} did not answer in time"
    return f"the connection to {server} failed ({str(error)[:200] or 'it was cut'})"


class _Wire:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.transport: asyncio.Transport | None = None
        self._reader = asyncio.StreamReader()

    def _protocol(self) -> asyncio.StreamReaderProtocol:
        """With a reader of its own, so that nothing that came before TLS is read after it."""
        self._reader = asyncio.StreamReader(_LONGEST_LINE)
        return asyncio.StreamReaderProtocol(self._reader)

    async def connect(self, host: str, port: int, routes: Routes, tls: ssl.SSLContext | None) -> None:
        async with asyncio.timeout(READ_SECONDS):
            proxy = routes.proxy_for(host, port)
            way: dict[str, Any] = {"sock": await tunnel(proxy, host, port)} if proxy else {"host": host, "port": port}
            name = host if tls else None
            self.transport, _ = await self.loop.create_connection(self._protocol, ssl=tls, server_hostname=name, **way)

    async def secure(self, host: str, tls: ssl.SSLContext) -> None:
        assert self.transport is not None
        protocol = self._protocol()
        secured = await self.loop.start_tls(self.transport, protocol, tls, server_hostname=host)
        assert secured is not None
        self.transport = secured
        protocol.connection_made(secured)

    async def write(self, data: bytes) -> None:
        if self.transport is None or self.transport.is_closing():
            raise ConnectionResetError
        self.transport.write(data)

    async def line(self, seconds: float | None = None) -> bytes:
        async with asyncio.timeout(seconds or READ_SECONDS):
            return await self._reader.readuntil()

    async def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            async with asyncio.timeout(READ_SECONDS):
                data += await self._reader.readexactly(min(size - len(data), 65536))
        return bytes(data)

    def close(self) -> None:
        if self.transport is not None:
            self.transport.abort()


class _Client(imaplib.IMAP4):
    """These are the methods that imaplib offers for another transport."""

    def __init__(self, wire: _Wire) -> None:
        self._wire = wire
        super().__init__()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._wire.loop).result()

    def open(self, host: str = "", port: int = 0, timeout: float | None = None) -> None:
        pass

    def shutdown(self) -> None:
        pass

    def read(self, size: int) -> bytes:
        return self._wait(self._wire.read(size))

    def readline(self) -> bytes:
        return self._wait(self._wire.line())

    def send(self, data: Any) -> None:
        self._wait(self._wire.write(data))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


class Folder:
    """It is opened to be read only, so no mail is marked, moved or deleted."""

    validity: int
    newest: int
    """No mail had a higher UID when it was opened."""
    can_idle: bool

    def __init__(self) -> None:
        self._wire = _Wire()
        self._thread = ThreadPoolExecutor(1, "imap")

    async def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await self._wire.loop.run_in_executor(self._thread, work, *arguments)

    async def _ask(self, command: Callable[..., tuple[str, Any]], *arguments: Any) -> list[Any]:
        status, data = await self._run(command, *arguments)
        if status != "OK":
            raise imaplib.IMAP4.error(data[-1].decode(errors="replace"))
        return list(data)

    async def _open(self, settings: EmailSettings, routes: Routes, secret: str) -> None:
        tls = routes.tls
        security = settings.imap_security or ("starttls" if settings.imap_port == 143 else "tls")
        await self._wire.connect(settings.imap_host, settings.imap_port, routes, tls if security == "tls" else None)
        self._client = client = await self._run(_Client, self._wire)
        if security == "starttls":
            await self._ask(client.xatom, "STARTTLS")
            await self._wire.secure(settings.imap_host, tls)
        await self._log_in(settings, secret)
        capabilities = (await self._ask(client.capability))[-1].upper().split()
        self.can_idle = b"IDLE" in capabilities
        if b"ID" in capabilities:  # NetEase opens no folder without it.
            await self._run(client.xatom, "ID", '("name" "hermes-gw")')
        await self._ask(client.select, _quoted(settings.folder), True)
        self.validity = int(client.response("UIDVALIDITY")[1][-1] or 0)
        following = client.response("UIDNEXT")[1][-1]
        self.newest = int(following) - 1 if following else max(await self._search("UID", "*"), default=0)

    async def _log_in(self, settings: EmailSettings, secret: str) -> None:
        user, client = settings.login, self._client
        try:
            if not settings.token_url and (user + secret).isascii():
                await self._run(client.login, _quoted(user), secret)
                return
            said = f"user={user}\1auth=Bearer {secret}\1\1" if settings.token_url else f"\0{user}\0{secret}"
            # A second challenge is a refusal, which wants an empty answer.
            answers = iter([said.encode()])
            await self._run(
                client.authenticate, "XOAUTH2" if settings.token_url else "PLAIN", lambda _: next(answers, b"")
            )
        except imaplib.IMAP4.abort:
            raise
        except imaplib.IMAP4.error as error:
            kind = TryLater if _PASSING.search(str(error)) else BadCredentials
            raise kind(f"the IMAP server refused the login ({str(error)[:200]})") from None

    async def _search(self, *criteria: str) -> list[int]:
        found = await self._ask(self._client.uid, "SEARCH", *criteria)
        return sorted(int(uid) for line in found for uid in (line or b"").split())

    async def after(self, uid: int) -> list[int]:
        """A range up to * always includes the newest mail."""
        self._client.untagged_responses.clear()
        await self._ask(self._client.noop)
        self._client.untagged_responses.clear()
        return [found for found in await self._search("UID", f"{uid + 1}:*") if found > uid]

    async def since(self, at: int) -> list[int]:
        """At least those that were written and that arrived from then on. IMAP compares days, in any time zone."""
        day = "-".join(format_datetime(datetime.fromtimestamp(at // 1000 - 86_400, UTC)).split()[1:4])
        return await self._search("SINCE", day, "SENTSINCE", day)

    async def fetch(self, uid: int, section: str, limit: int) -> tuple[bytes, int, int] | None:
        """The section's first bytes, the whole mail's size, and when it arrived. None if it has been deleted."""
        items = f"(RFC822.SIZE INTERNALDATE BODY.PEEK[{section}]<0.{limit}>)"
        pieces = await self._ask(self._client.uid, "FETCH", str(uid), items)
        data = next((piece[1] for piece in pieces if isinstance(piece, tuple)), None)
        facts = b" ".join(piece[0] if isinstance(piece, tuple) else piece or b"" for piece in pieces)
        size, arrived = re.search(rb"RFC822\.SIZE (\d+)", facts), imaplib.Internaldate2tuple(facts)
        if data is None:
            return None
        return data, int(size[1]) if size else len(data), 1000 * int(time.mktime(arrived) if arrived else time.time())

    async def idle(self, seconds: float) -> None:
        """Until the server tells of new mail, or for so long."""
        if "EXISTS" in self._client.untagged_responses:
            return
        wire, news = self._wire, False
        await wire.write(b"idle IDLE\r\n")
        while not (line := await wire.line()).startswith(b"+"):
            news |= b"EXISTS" in line.upper()
            if line.startswith(b"idle "):
                self.can_idle = False
                return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not news:
                    news = b"EXISTS" in (await wire.line(seconds)).upper()
        await wire.write(b"DONE\r\n")
        while not (await wire.line()).startswith(b"idle "):
            pass


@asynccontextmanager
async def opened(settings: EmailSettings, routes: Routes, secret: str) -> AsyncIterator[Folder]:
    """`secret` is the password or the access token."""
    folder = Folder()
    try:
        await folder._open(settings, routes, secret)
        yield folder
        await folder._run(folder._client.logout)
    except (OSError, EOFError, asyncio.LimitOverrunError, imaplib.IMAP4.error) as error:
        raise TryLater(explain(error, f"the IMAP server {settings.imap_host}:{settings.imap_port}")) from None
    finally:
        folder._wire.close()
        try:
            await folder._run(int)  # The thread's last call has ended when this one has.
        finally:
            folder._thread.shutdown(wait=False)
