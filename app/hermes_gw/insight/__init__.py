"""Readers of the journal: traces, replay, cost, alerts and the audit."""
