"""Builds and closes every part. This is the only place that picks implementations."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from hermes_gw.access import events as access_events
from hermes_gw.access.roles import Roles
from hermes_gw.access.users import FIRST_ADMIN, new_secret
from hermes_gw.api.server import load_certificate
from hermes_gw.cli.settings import Configuration
from hermes_gw.config.reader import secrets_in
from hermes_gw.core import ids
from hermes_gw.core.errors import ConfigError
from hermes_gw.core.tools import Toolset
from hermes_gw.gateway import claims
from hermes_gw.gateway.gateway import Gateway
from hermes_gw.models.catalog import Catalog
from hermes_gw.models.local.server import LocalServer
from hermes_gw.models.model import counter_of
from hermes_gw.models.settings import ModelSettings
from hermes_gw.outbound.client import Client, Routes
from hermes_gw.outbound.settings import OutboundSettings
from hermes_gw.sessions import tables as session_tables
from hermes_gw.store.directory import DATABASE, write_private
from hermes_gw.store.journal import open_journal
from hermes_gw.telemetry.log import Log

STREAM_KINDS = (session_tables.STREAMS, access_events.STREAMS, *claims.STREAMS)
ADMIN_KEY = "admin.key"


def check(configuration: Configuration, environment: Mapping[str, str], log: Log) -> None:
    """Open every file that the configuration names, and start nothing."""
    Routes(configuration.outbound, environment)
    if configuration.server.tls:
        load_certificate(configuration.server.tls)
    for model in configuration.models:
        counter_of(model)
        if model.provider == "local":
            LocalServer(model, log, environment).check()


class Assembly:
    """A gateway with its configuration. Implements the API's `Control`."""

    def __init__(
        self, gateway: Gateway, client: Client, read: Callable[[], Configuration], environment: Mapping[str, str]
    ) -> None:
        self.gateway = gateway
        self.address: str | None = None
        self.started_at = ids.now()
        self.tls: ssl.SSLContext | None = None
        self._client = client
        self._read = read
        self._environment = environment
        self._housekeeping: asyncio.Task[None] | None = None

    def apply(self, configuration: Configuration) -> None:
        """Whatever can fail comes first, so a bad configuration changes nothing."""
        gateway = self.gateway
        gateway.log.redact.learn(secrets_in(configuration))
        routes = Routes(configuration.outbound, self._environment)
        router = gateway.catalog.plan(configuration.models, configuration.routing)
        if self.tls is not None and configuration.server.tls:
            load_certificate(configuration.server.tls, self.tls)
        self._client.routes = routes
        gateway.catalog.adopt(router, gateway.lanes.present_work_done)
        gateway.agents.configure(configuration.agents, configuration.turn)
        gateway.users.configure(Roles(configuration.roles))
        gateway.sessions.configure(configuration.session)
        gateway.caps.configure(configuration.quota)
        gateway.housekeeping.settings_changed()
        gateway.log.set_level(configuration.observability.log_level)
        self.server = configuration.server
        self.public_metrics = configuration.observability.public_metrics

    def reload(self) -> list[str]:
        log, old = self.gateway.log, self.server
        try:
            configuration = self._read()
            check(configuration, self._environment, log)
            self.apply(configuration)
        except ConfigError as error:
            log.error("reload_failed", cause=error.message)
            raise ConfigError(f"{error.message} The old configuration stays in force.") from error
        self.server = replace(self.server, listen=old.listen, tls=self.server.tls if self.tls else None)
        self.gateway.catalog.warm_up()
        changed = {
            "server.listen": configuration.server.listen != old.listen,
            "server.tls": (configuration.server.tls is None) != (self.tls is None),
        }
        pending = [name for name, differs in changed.items() if differs]
        log.write("warning" if pending else "info", "reloaded", {"needs_restart": pending})
        return pending

    async def ensure_admin_key(self, data_dir: Path) -> None:
        """The file comes first: after a crash between the two steps there is still no key, and both are done again."""
        if not self.gateway.users.any_key():
            secret = new_secret()
            write_private(data_dir / ADMIN_KEY, secret + "\n")
            await self.gateway.users.create_key(FIRST_ADMIN, secret, role="admin", personal=True)

    async def start_work(self) -> None:
        """What a gateway does unasked. A command's own process does none of it."""
        gateway = self.gateway
        gateway.catalog.warm_up()
        if resumed := await gateway.lanes.recover():
            gateway.log.info("recovering", turns=resumed)
        self._housekeeping = asyncio.create_task(gateway.housekeeping.run())

    async def drain(self, seconds: float) -> None:
        gateway = self.gateway
        gateway.intake.open = False
        if self._housekeeping is not None:
            self._housekeeping.cancel()
            await asyncio.wait([self._housekeeping])
        if unfinished := await gateway.lanes.drain(seconds):
            gateway.log.warning("left_for_next_start", turns=unfinished)


@asynccontextmanager
async def assemble(
    data_dir: Path,
    configuration: Configuration,
    read_again: Callable[[], Configuration],
    environment: Mapping[str, str],
    log: Log,
    *,
    clock: ids.Clock = ids.now,
    toolset: Toolset | None = None,
) -> AsyncIterator[Assembly]:
    """The caller holds the data directory's lock."""

    def child(settings: ModelSettings) -> LocalServer:
        return LocalServer(settings, log, environment)

    async with AsyncExitStack() as stack:
        journal = await stack.enter_async_context(open_journal(data_dir / DATABASE, STREAM_KINDS, clock))
        client = Client(Routes(OutboundSettings(), environment))
        stack.push_async_callback(client.close)
        catalog = Catalog(client, child)
        stack.push_async_callback(catalog.close)
        assembly = Assembly(Gateway(journal, clock, catalog, toolset, log), client, read_again, environment)
        assembly.apply(configuration)
        stack.push_async_callback(assembly.drain, 0)
        yield assembly
