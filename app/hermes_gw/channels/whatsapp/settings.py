from hermes_gw.channels.settings import ChannelSettings


class WhatsAppSettings(ChannelSettings, frozen=True, kw_only=True, tag="whatsapp"):
    pass
