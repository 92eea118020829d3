"""What the parts above the journal know of a cluster. As it is made, it describes a single box."""

from collections.abc import Awaitable, Callable

NO_EPOCH = -1


class Peers:
    """An epoch is one node's unbroken time as a member. Once it is over, no write in its name counts."""

    def __init__(self) -> None:
        self.become_single()

    def become_single(self) -> None:
        self.epoch = 0
        """This node's. A single box has 0, and keeps it when it founds a cluster."""
        self.alive: frozenset[int] = frozenset({0})
        self.owns: Callable[[str], bool] | None = None
        """Whether a session's next turn is this node's to run."""
        self.damaged: Callable[[str], None] | None = None
        """Has this node's journal repaired from another's."""
        self.catch_up: Callable[[], Awaitable[None]] | None = None
        """Returns once all that any node has acknowledged can be read here, or raises Unavailable."""
