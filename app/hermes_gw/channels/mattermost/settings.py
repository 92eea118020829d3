from hermes_gw.channels.settings import ChannelSettings


class MattermostSettings(ChannelSettings, frozen=True, kw_only=True, tag="mattermost"):
    pass
