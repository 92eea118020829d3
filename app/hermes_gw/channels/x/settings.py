from hermes_gw.channels.settings import ChannelSettings


class XSettings(ChannelSettings, frozen=True, kw_only=True, tag="x"):
    pass
