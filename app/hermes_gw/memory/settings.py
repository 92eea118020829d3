"""The `memory` section."""

from hermes_gw.core.units import Settings


class MemorySettings(Settings, frozen=True):
    pass
