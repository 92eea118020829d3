"""What a caller asks of a turn besides the message. It is stored too, so that a resumed turn is the same."""

from msgspec import Struct

from hermes_gw.core.tools import ToolSpec
from hermes_gw.models.queue import Priority
from hermes_gw.models.request import Parameters
from hermes_gw.models.router import Constraints


class Options(Struct, frozen=True, omit_defaults=True):
    instructions: str = ""
    """The client's own, which follow the agent's."""
    tools: tuple[ToolSpec, ...] = ()
    """The client's own: a call of one ends the turn, and the client sends the result."""
    parameters: Parameters | None = None
    model: str | None = None
    """In place of the agent's."""
    constraints: Constraints | None = None
    priority: Priority = "normal"


NO_OPTIONS = Options()
