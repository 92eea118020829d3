from hermes_gw.channels.settings import ChannelSettings


class DiscordSettings(ChannelSettings, frozen=True, kw_only=True, tag="discord"):
    pass
