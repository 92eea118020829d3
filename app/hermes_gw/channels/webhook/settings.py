from hermes_gw.channels.settings import ChannelSettings


class WebhookSettings(ChannelSettings, frozen=True, kw_only=True, tag="webhook"):
    pass
