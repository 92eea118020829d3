"""Ending tasks."""

import asyncio
from collections.abc import Iterable
from typing import Any


async def end_all(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    """Cancel them, and wait until they are over. How they ended is of no interest."""
    ending = list(tasks)
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)
