from hermes_gw.channels.settings import ChannelSettings


class TelegramSettings(ChannelSettings, frozen=True, kw_only=True, tag="telegram"):
    pass
