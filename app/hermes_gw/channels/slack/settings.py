from hermes_gw.channels.settings import ChannelSettings


class SlackSettings(ChannelSettings, frozen=True, kw_only=True, tag="slack"):
    pass
