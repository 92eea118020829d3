"""The `observability` section."""

from hermes_gw.core.units import Amount, Count, Duration, Secret, Settings, Share, Size
from hermes_gw.outbound.settings import check_url
from hermes_gw.telemetry.log import Level


class OtlpSettings(Settings, frozen=True):
    url: str
    headers: dict[str, Secret] = {}
    sample: Share = 0.1
    content: bool = False
    service_name: str = "hermes-gw"
    interval: Duration = Duration(5)

    def __post_init__(self) -> None:
        check_url(self.url, "url")


class AnomalySettings(Settings, frozen=True):
    turn_usd: Amount = 0.10
    day_rise: Amount = 0.30
    user_deviations: Amount = 3


class ObservabilitySettings(Settings, frozen=True):
    log_level: Level = "info"
    log_file: str | None = None
    log_max_size: Size = Size(50 * 1024**2)
    log_keep: Count = 5
    public_metrics: bool = False
    otlp: OtlpSettings | None = None
    anomalies: AnomalySettings = AnomalySettings()
