"""From an inbound message to a stored, running turn: admission, lanes, the outbox and recovery."""
