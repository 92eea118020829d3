"""The `intent` section."""

from hermes_gw.core.units import Name, Settings
from hermes_gw.models.settings import Tier


class Effects(Settings, frozen=True):
    """What an intent chooses."""

    description: str = ""
    tier: Tier | None = None
    plan: str | None = None
    summaries: bool = False
    knowledge: bool = False


class IntentSettings(Settings, frozen=True):
    intents: dict[Name, Effects] = {}
