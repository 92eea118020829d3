"""Starting and ending tasks."""

import asyncio
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


async def end_all(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    """Cancel them, and wait until they are over. How they ended is of no interest."""
    ending = list(tasks)
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)


async def within(work: Awaitable[T], seconds: float | None) -> T:
    """Raises TimeoutError. Python 3.11's `wait_for` loses a cancellation that comes just as its work ends."""
    async with asyncio.timeout(seconds):
        return await work


@contextmanager
def cancellable() -> Iterator[None]:
    """Around a library that can swallow a cancellation, as any does that uses `wait_for`. A stop would then hang."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


def spawn(held_in: set["asyncio.Task[Any]"], work: Awaitable[T]) -> "asyncio.Task[T]":
    """The set holds the task for as long as it runs."""
    held_in.add(task := asyncio.ensure_future(work))
    task.add_done_callback(held_in.discard)
    return task
