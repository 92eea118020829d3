from hermes_gw.channels.settings import ChannelSettings


class EmailSettings(ChannelSettings, frozen=True, kw_only=True, tag="email"):
    pass
