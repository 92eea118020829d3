from hermes_gw.channels.settings import ChannelSettings


class MatrixSettings(ChannelSettings, frozen=True, kw_only=True, tag="matrix"):
    pass
