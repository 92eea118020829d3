from hermes_gw.channels.settings import ChannelSettings


class WeComSettings(ChannelSettings, frozen=True, kw_only=True, tag="wecom"):
    pass
