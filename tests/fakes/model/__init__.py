"""A scripted model server on loopback, as strict as the service whose dialect it speaks."""

from tests.fakes.model.script import Fail, Raw, Say
from tests.fakes.model.server import DIALECTS, FakeModel

__all__ = ["DIALECTS", "Fail", "FakeModel", "Raw", "Say"]
