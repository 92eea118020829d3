"""The life of a serving process: take the lock and the sockets, serve, and drain on a signal."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import shlex
import signal
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import partial

import uvloop

from hermes_gw.access.sign_ins import LINK_MINUTES, sign_in_url
from hermes_gw.access.users import FIRST_ADMIN
from hermes_gw.api.app import application
from hermes_gw.api.certificate import Certificate, renewing
from hermes_gw.api.proxied import behind_proxy
from hermes_gw.api.requests import Site
from hermes_gw.api.server import listen, listen_privately, serving, url_of
from hermes_gw.api.turnstile import Turnstile
from hermes_gw.cli.notify import Notifier
from hermes_gw.cli.options import ADMIN_SOCKET, Place, find_place
from hermes_gw.cli.service import snapshot
from hermes_gw.cli.settings import Flags, load
from hermes_gw.cli.wiring import Assembly, Surroundings, assemble, check
from hermes_gw.console import WANTS_LINK
from hermes_gw.console.mount import Backend, with_console
from hermes_gw.core.errors import GatewayError
from hermes_gw.store.directory import ADMIN_KEY, locked
from hermes_gw.telemetry.log import LibraryHandler, Log
from hermes_gw.tools.contract import Tool

# An admin command may hold the lock for a moment, and so may a gateway that has just been killed.
_LOCK_WAIT_SECONDS = 3
_COLLECT_SECONDS = 180


@asynccontextmanager
async def running(surroundings: Surroundings) -> AsyncIterator[Assembly]:
    """Inside the block the gateway serves. Leaving it drains."""
    configuration, data_dir = surroundings.read(), surroundings.data_dir
    await check(configuration, data_dir, surroundings.environment, surroundings.log, surroundings.tools)
    async with AsyncExitStack() as stack:
        stack.enter_context(locked(data_dir, _LOCK_WAIT_SECONDS))
        listener: socket.socket = stack.enter_context(listen(configuration.server.listen))
        for_grpc = stack.enter_context(listen(configuration.grpc.listen)) if configuration.grpc.listen else None
        assembly = await stack.enter_async_context(assemble(surroundings, configuration))
        await assembly.ensure_admin_key()
        await assembly.start_work()
        assembly.tls = Certificate(configuration.server.tls) if configuration.server.tls else None
        assembly.address = url_of(listener, assembly.tls is not None)
        site = Site(assembly.gateway, assembly, assembly.insight)
        # The operator does not stand in the network's line.
        turnstile, own_turnstile = Turnstile(assembly.gateway), Turnstile(assembly.gateway)
        api, private = application(site, turnstile), application(site, own_turnstile, operator=True)
        public = with_console(api, Backend(assembly.gateway, assembly.insight, assembly.cluster, assembly.notes))
        admin = stack.enter_context(listen_privately(data_dir / ADMIN_SOCKET))
        stack.callback((data_dir / ADMIN_SOCKET).unlink, missing_ok=True)
        await stack.enter_async_context(serving(private, own_turnstile, admin, configuration.server))
        public, tls = behind_proxy(public, lambda: assembly.server), assembly.tls.context if assembly.tls else None
        await stack.enter_async_context(serving(public, turnstile, listener, configuration.server, tls))
        if for_grpc is not None:
            from hermes_gw.api.grpc.server import serving_grpc

            await stack.enter_async_context(
                serving_grpc(site, for_grpc, assembly.tls.grpc_context if assembly.tls else None)
            )
            assembly.grpc_address = url_of(for_grpc, assembly.tls is not None)
        await stack.enter_async_context(renewing(assembly.tls, surroundings.log))
        yield assembly
        # The sockets stay open meanwhile: callers get their answers, and new ones a 503 that says to come back.
        await assembly.drain(assembly.server.drain)


def serve(place: Place, flags: Flags, tools: Sequence[Tool] = ()) -> None:
    os.umask(0o077)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 20), most))
    with ExitStack() as stack:
        log = stack.enter_context(closing(Log(sys.stderr)))
        logging.basicConfig(handlers=[LibraryHandler(log)], format="%(message)s")
        logging.captureWarnings(True)
        uvloop.run(
            _serve(
                place,
                Surroundings(place.data_dir, partial(load, place, os.environ, flags), os.environ, log, tools=tools),
            )
        )


async def _serve(place: Place, surroundings: Surroundings) -> None:
    log = surroundings.log
    loop, stop, hung_up = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    notifier = Notifier(surroundings.environment)
    alive = asyncio.create_task(notifier.keep_alive())
    async with running(surroundings) as assembly:
        # What start-up made lives for good, so the collector need not walk it. Turns make no cycles, and frequent
        # collections would walk every waiting request again and again, just when the gateway is overloaded.
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        collector = asyncio.create_task(_collect_garbage())
        # A commit must win the interpreter's lock twice, and by default waits up to 5 ms for it each time.
        sys.setswitchinterval(0.0005)
        log.info("started", address=assembly.address, data_dir=str(place.data_dir))
        _greet(place, assembly, await _link(assembly))
        reloader = asyncio.create_task(_reload_on(hung_up, assembly, notifier))
        snapshot.outdate(place.data_dir)
        notifier.ready(assembly.address)
        await stop.wait()
        notifier.stopping(assembly.server.drain)
        reloader.cancel()
        collector.cancel()
        log.info("draining", turns=assembly.gateway.admission.open_turns)
    alive.cancel()
    log.info("stopped")


async def _collect_garbage() -> None:
    """Connections and reloads leave old cycles, for which the thresholds alone would hardly ever look."""
    while True:
        await asyncio.sleep(_COLLECT_SECONDS)
        gc.collect()


async def _reload_on(hung_up: asyncio.Event, assembly: Assembly, notifier: Notifier) -> None:
    while await hung_up.wait():
        hung_up.clear()
        notifier.reloading()
        with contextlib.suppress(GatewayError):  # It is in the log.
            await assembly.reload("")
        notifier.ready(assembly.address)


async def _link(assembly: Assembly) -> str | None:
    """It signs in the first admin, so it is for a person's eyes and never for a service's log."""
    if assembly.address and (os.environ.get(WANTS_LINK) or os.isatty(1)):
        with contextlib.suppress(GatewayError):  # That user may have been disabled.
            token = await assembly.gateway.sign_ins.link(FIRST_ADMIN)
            await assembly.gateway.actions.record("", "sign_in.link", {"user": FIRST_ADMIN})
            return sign_in_url(assembly.server.outside(assembly.address), token)
    return None


def _greet(place: Place, assembly: Assembly, link: str | None) -> None:
    program = sys.argv[0] if os.path.basename(sys.argv[0]) != "__main__.py" else "hermes-gw"  # noqa: PTH119
    where = (
        "" if place.data_dir == find_place(None, None).data_dir else f" --data-dir {shlex.quote(str(place.data_dir))}"
    )
    key = shlex.quote(str(place.data_dir / ADMIN_KEY))
    lines = [
        f"Listening on {assembly.address}",
        f"Open the console with this link, which works once within {LINK_MINUTES} minutes:"
        if link
        else f"The console is at {assembly.server.public_url or 'that address'}. For a link that signs you in:",
        f"  {link or f'{shlex.quote(program)} console{where}'}",
        "Send a first message with either of:",
        f"  {shlex.quote(program)} chat{where} 'Hello'",
        f"""  curl {assembly.address}/api/chat -H "Authorization: Bearer $(cat {key})" -d '{{"message": "Hello"}}'""",
    ]
    if not assembly.gateway.catalog.router.models:
        lines.append("No model is configured yet: start with --model-url URL, or see `hermes-gw init`.")
    with contextlib.suppress(OSError):
        print("\n".join(lines), flush=True)  # noqa: T201
