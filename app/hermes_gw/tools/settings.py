"""The `tools` section."""

from hermes_gw.core.units import Count, Duration, Name, Secret, Settings


class CanarySettings(Settings, frozen=True):
    step: Duration = Duration(600)
    calls: Count = 50


class ToolsSettings(Settings, frozen=True):
    timeout: Duration = Duration(60)
    max_schema_tokens: Count = 3000
    approval_timeout: Duration = Duration(900)
    audit_retention: Duration | None = Duration(90 * 86_400)
    retire_after: Duration = Duration(30 * 86_400)
    canary: CanarySettings = CanarySettings()
    secrets: dict[Name, Secret] = {}
