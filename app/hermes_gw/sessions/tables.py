"""The tables derived from sessions' events."""

from collections.abc import Iterator

from hermes_gw.core.ids import DAY, HOUR
from hermes_gw.core.journal import Projection, Record, Statement
from hermes_gw.core.messages import NO_USAGE, Usage
from hermes_gw.sessions import events as e

_CHANGE = "UPDATE sessions SET version = ?, bytes = bytes + ?{} WHERE id = ?"
_PLAIN, _ACTIVE, _LABELS = (_CHANGE.format(more) for more in ("", ", active_at = ?", ", labels = ?"))
_STATUS = _CHANGE.format(", status = ?, status_at = ?, active_at = max(active_at, ?)")


def _sessions(record: Record[e.SessionEvent]) -> Iterator[Statement]:
    event, id, version, at, size = record.event, e.session_of(record.stream), record.version, record.at, record.size
    match event:
        case e.ModelCalled():
            yield _PLAIN, (version, size, id)
        case e.Accepted():
            yield _ACTIVE, (version, size, at, id)
            yield "INSERT OR REPLACE INTO turns VALUES (?, ?, 1)", (event.turn, id)
        case e.Ended():
            yield _ACTIVE, (version, size, at, id)
            yield "UPDATE turns SET open = 0 WHERE id = ?", (event.turn,)
            if event.outcome != "answered":
                yield "DELETE FROM approvals WHERE turn = ?", (event.turn,)
            if to := event.deliver:
                yield (
                    "INSERT OR REPLACE INTO outbox VALUES (?, ?, ?, ?, ?, ?)",
                    (to.channel, to.chat, at, version, id, event.turn),
                )
        case e.Created():
            row = (id, event.user, event.agent, event.channel, event.kind, at, at, at, size, event.parent)
            yield "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, 'active', 1, ?, ?, ?, ?, 1, ?)", row
        case e.RolledBack() | e.ToolStarted():
            yield _ACTIVE, (version, size, at, id)
        case e.ToolFinished():
            yield _ACTIVE, (version, size, at, id)
            yield "DELETE FROM approvals WHERE turn = ? AND call = ?", (event.turn, event.call)
        case e.Copied() | e.FilesChanged():
            yield _ACTIVE, (version, size + event.bytes, at, id)
            if event.bytes:
                yield "INSERT OR IGNORE INTO with_files VALUES (?)", (id,)
        case e.ApprovalAsked():
            yield _PLAIN, (version, size, id)
            yield (
                "INSERT OR REPLACE INTO approvals VALUES (?, ?, ?, ?, ?)",
                (event.id, id, event.turn, event.call, event.payer.user),
            )
        case e.ApprovalAnswered():
            yield _PLAIN, (version, size, id)
            yield "DELETE FROM approvals WHERE id = ?", (event.id,)
        case e.Chose():
            yield _CHANGE.format(", agent = ?"), (version, size, event.agent, id)
        case e.Labelled():
            yield _LABELS, (version, size, version, id)
        case e.StatusChanged():
            yield _STATUS, (version, size, event.status, at, at if event.status == "active" else 0, id)
        case e.Delivered():
            yield _PLAIN, (version, size, id)
            yield "DELETE FROM outbox WHERE session = ? AND turn = ?", (id, event.turn)
        case e.Erased():
            yield "DELETE FROM sessions WHERE id = ?", (id,)
            yield "DELETE FROM outbox WHERE session = ?", (id,)
            yield "DELETE FROM with_files WHERE session = ?", (id,)
        case _:
            yield _PLAIN, (version, size, id)


_SPEND = """INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    turns = turns + excluded.turns, calls = calls + excluded.calls, tool_calls = tool_calls + excluded.tool_calls,
    input = input + excluded.input, cached_input = cached_input + excluded.cached_input,
    cache_write = cache_write + excluded.cache_write, output = output + excluded.output,
    cost = coalesce(cost + excluded.cost, cost, excluded.cost)"""
_DAILY = "INSERT INTO daily_cost VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET cost = cost + excluded.cost"


def _spend(record: Record[e.SessionEvent]) -> Iterator[Statement]:
    def add(
        payer: e.Payer, model: str, purpose: str, counts: tuple[int, int, int], used: Usage, cost: float | None
    ) -> Statement:
        key = (record.at // HOUR, payer.user, payer.agent, payer.channel, model, purpose)
        return _SPEND, (*key, *counts, used.input, used.cached_input, used.cache_write, used.output, cost)

    match event := record.event:
        case e.ModelCalled():
            yield add(event.payer, event.model, event.purpose, (0, 1, 0), event.usage, event.cost_usd)
            if event.cost_usd:
                yield _DAILY, (record.at // DAY, event.payer.agent, event.payer.channel, event.cost_usd)
        case e.Ended():
            yield add(event.payer, event.model or "", "answer", (1, 0, 0), NO_USAGE, None)
        case e.ToolStarted():
            yield add(event.payer, "", "answer", (0, 0, 1), NO_USAGE, None)
        case _:
            pass


SESSIONS = Projection(
    "sessions",
    (
        # `labels` is the version of the event whose body holds topic and tags: text may not stand in a table.
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY, user TEXT, agent TEXT, channel TEXT, kind TEXT, status TEXT, version INTEGER,
            created_at INTEGER, active_at INTEGER, status_at INTEGER, bytes INTEGER, labels INTEGER, parent TEXT)
            WITHOUT ROWID""",
        "CREATE INDEX sessions_by_user ON sessions (user, kind, id)",
        "CREATE TABLE turns (id TEXT PRIMARY KEY, session TEXT, open INTEGER) WITHOUT ROWID",
        "CREATE INDEX open_turns ON turns (id) WHERE open",
        """CREATE TABLE outbox (
            channel TEXT, chat TEXT, at INTEGER, version INTEGER, session TEXT, turn TEXT,
            PRIMARY KEY (session, turn)) WITHOUT ROWID""",
        "CREATE INDEX outbox_by_chat ON outbox (channel, chat, at, version)",
        "CREATE TABLE approvals (id TEXT PRIMARY KEY, session TEXT, turn TEXT, call INTEGER, user TEXT) WITHOUT ROWID",
        "CREATE INDEX approvals_by_turn ON approvals (turn)",
        "CREATE TABLE with_files (session TEXT PRIMARY KEY) WITHOUT ROWID",
    ),
    _sessions,
)

SPEND = Projection(
    "spend",
    (
        """CREATE TABLE spend (
            hour INTEGER, user TEXT, agent TEXT, channel TEXT, model TEXT, purpose TEXT,
            turns INTEGER, calls INTEGER, tool_calls INTEGER,
            input INTEGER, cached_input INTEGER, cache_write INTEGER, output INTEGER, cost REAL,
            PRIMARY KEY (hour, user, agent, channel, model, purpose)) WITHOUT ROWID""",
        "CREATE INDEX spend_by_user ON spend (user, hour)",
        """CREATE TABLE daily_cost (
            day INTEGER, agent TEXT, channel TEXT, cost REAL, PRIMARY KEY (day, agent, channel)) WITHOUT ROWID""",
    ),
    _spend,
    events=(e.ModelCalled, e.Ended, e.ToolStarted),
)
