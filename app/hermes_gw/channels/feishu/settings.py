from hermes_gw.channels.settings import ChannelSettings


class FeishuSettings(ChannelSettings, frozen=True, kw_only=True, tag="feishu"):
    pass
