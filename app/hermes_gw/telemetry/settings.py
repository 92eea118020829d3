"""The `observability` section."""

from hermes_gw.core.units import Settings
from hermes_gw.telemetry.log import Level


class ObservabilitySettings(Settings, frozen=True):
    log_level: Level = "info"
    public_metrics: bool = False
