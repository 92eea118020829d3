"""What has been spent, as the journal has it. Hours, days and months are those of UTC."""

from typing import Literal

from msgspec import Struct

from hermes_gw.core.ids import DAY, HOUR
from hermes_gw.core.journal import Journal
from hermes_gw.core.messages import Usage

Grouping = Literal["user", "model", "agent", "channel", "purpose", "day"]
Figure = Literal["cost", "tool_calls", "input + cached_input + cache_write + output"]
TOKENS: Figure = "input + cached_input + cache_write + output"


class Spend(Struct):
    key: str
    turns: int
    calls: int
    usage: Usage
    cost_usd: float | None


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def of_user(self, user: str, figure: Figure, since: int) -> float:
        sql = f"SELECT total({figure}) FROM spend INDEXED BY spend_by_user WHERE user = ? AND hour >= ?"
        return float(self._journal.lookup(sql, (user, since // HOUR))[0][0])

    def cost_of_day(self, column: Literal["agent", "channel"], name: str, at: int) -> float:
        sql = f"SELECT total(cost) FROM daily_cost WHERE day = ? AND {column} = ?"
        return float(self._journal.lookup(sql, (at // DAY, name))[0][0])

    async def stored_bytes(self, user: str) -> int:
        sql = """SELECT (SELECT total(bytes) FROM sessions WHERE user = ?1)
            + (SELECT total(bytes) FROM shelves WHERE owner = ?1 AND kind != 'knowledge')"""
        return int((await self._journal.query(sql, (user,)))[0][0])

    async def report(self, by: Grouping, since: int, after: str, limit: int) -> list[Spend]:
        key = "date(hour * 3600, 'unixepoch')" if by == "day" else f"coalesce(nullif({by}, ''), '(none)')"
        rows = await self._journal.query(
            f"""SELECT {key} AS key, sum(turns), sum(calls), sum(input), sum(cached_input), sum(cache_write),
                sum(output), sum(cost) FROM spend WHERE hour >= ? AND key > ? GROUP BY key ORDER BY key LIMIT ?""",
            (since // HOUR, after, limit),
        )
        return [Spend(key, turns, calls, Usage(*usage), cost) for key, turns, calls, *usage, cost in rows]
