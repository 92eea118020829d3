from hermes_gw.channels.settings import ChannelSettings


class DingTalkSettings(ChannelSettings, frozen=True, kw_only=True, tag="dingtalk"):
    pass
