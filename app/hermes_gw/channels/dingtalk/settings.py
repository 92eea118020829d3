from typing import Literal

from hermes_gw.channels.contract import Adapter, Host
from hermes_gw.channels.settings import ChannelSettings
from hermes_gw.core.units import Secret

API = "https://api.dingtalk.com"


class DingTalkSettings(ChannelSettings, frozen=True, kw_only=True, tag="dingtalk"):
    client_id: str
    client_secret: Secret
    robot_code: str = ""
    api_url: str = API
    mode: Literal["stream", "webhook"] = "stream"
    stream_template: str = "382e4302-551d-4880-bf29-a30acfab2e71.schema"
    """The AI card that DingTalk's own SDK uses, which every app may use."""
    button_template: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.button_template and self.mode != "stream":
            raise ValueError("`button_template` needs `mode: stream`, which is how clicks arrive")

    def adapter(self, host: Host) -> Adapter:
        from hermes_gw.channels.dingtalk.transports import Stream, Webhook

        return Stream(self, host) if self.mode == "stream" else Webhook(self, host)
