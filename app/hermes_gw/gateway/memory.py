"""What memory needs of sessions and models."""

from hermes_gw.core.journal import Projection
from hermes_gw.engine.context import Services
from hermes_gw.gateway.admission import Admission
from hermes_gw.gateway.agents import Agents
from hermes_gw.memory.settings import MemorySettings
from hermes_gw.models.catalog import Catalog
from hermes_gw.tools.contract import Tool

SESSION_PROJECTIONS: tuple[Projection, ...] = ()


class MemoryKeeper:
    def __init__(self, services: Services, catalog: Catalog, agents: Agents, admission: Admission) -> None:
        self.tools: list[Tool] = []

    async def load(self) -> None:
        pass

    def configure(self, settings: MemorySettings) -> None:
        pass

    def start(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def chore(self) -> None:
        pass
