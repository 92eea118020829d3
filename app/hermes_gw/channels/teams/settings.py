from hermes_gw.channels.settings import ChannelSettings


class TeamsSettings(ChannelSettings, frozen=True, kw_only=True, tag="teams"):
    pass
