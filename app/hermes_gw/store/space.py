"""Giving the space of free slots back to the file system, in steps between which turns go on.

A row may be deleted only where no live slot lies near it (see `slots`). So a fence of empty slots is put at the
table's end, every live slot before it is moved behind it, and the table is cut from its start, where all is zeros.
Each step is whole in itself: after a crash there are just more free slots.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from hermes_gw.store.tables import Tables
from hermes_gw.store.writer import Writer

Query = Callable[[str, Sequence[Any]], Awaitable[list[Any]]]

_LEAST_BYTES = 1024 * 1024
# All that is live gets written again, so that is done only for so much of the file; or when the disk needs it.
_SHARE, _SHARE_WHEN_SHORT = 0.25, 0.02
_OWNERS_AT_ONCE, _OWNERS_A_STEP = 200_000, 500
# A slot that moves is in the log twice, and in the file once more. Running turns need the rest.
_ROOM_FOR_A_MOVE = 8
_OWNERS = """SELECT slot, 'events', seq, NULL FROM events WHERE slot BETWEEN ?1 AND ?2
    UNION ALL SELECT slot, 'pieces', scope, digest FROM pieces WHERE slot BETWEEN ?1 AND ?2
    UNION ALL SELECT slot, 'packs', stream, NULL FROM packs WHERE slot BETWEEN ?1 AND ?2 ORDER BY 1 LIMIT ?3"""
_SIZES = """SELECT (SELECT total(size) FROM free_slots), freelist_count * page_size, page_count * page_size
    FROM pragma_freelist_count, pragma_page_count, pragma_page_size"""


async def give_back(tables: Tables, writer: Writer, query: Query, *, is_short: bool) -> None:
    step = partial(writer.submit, heavy=True)
    ((in_slots, in_pages, whole),) = await query(_SIZES, ())
    if in_slots >= max(_LEAST_BYTES, whole * (_SHARE_WHEN_SHORT if is_short else _SHARE)):
        try:
            await _move_all(tables, writer, query)
            while await step(tables.slots.cut_start):
                pass
        finally:
            tables.slots.fence = 0
    elif in_pages < _LEAST_BYTES:
        return
    while await step(tables.shrink):
        pass
    await writer.scrub()


async def _move_all(tables: Tables, writer: Writer, query: Query) -> None:
    """The file may grow by a few slots before its start is cut. Where the disk has no room for that, it ends early."""
    step = partial(writer.submit, heavy=True)
    start, fence = 0, await step(tables.slots.fence_off)
    while owners := await query(_OWNERS, (start, fence, _OWNERS_AT_ONCE)):
        done = 0
        while done < len(owners):
            room = writer.free_bytes // _ROOM_FOR_A_MOVE
            if not (moved := await step(partial(tables.move, owners[done : done + _OWNERS_A_STEP], room))):
                return
            done += moved
            await step(tables.slots.cut_start)
        start = owners[-1][0] + 1
