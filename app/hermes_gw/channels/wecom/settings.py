import re
from typing import Literal

from hermes_gw.channels.contract import Adapter, Host
from hermes_gw.channels.settings import ChannelSettings
from hermes_gw.core.units import Duration, Secret
from hermes_gw.outbound.settings import check_url


class WeComSettings(ChannelSettings, frozen=True, kw_only=True, tag="wecom"):
    secret: Secret
    mode: Literal["robot", "app"] = "robot"
    bot_id: str = ""
    bot_name: str = ""
    corp_id: str = ""
    agent_id: int | str = ""
    token: Secret | None = None
    encoding_aes_key: Secret | None = None
    max_skew: Duration = Duration(300)

    def __post_init__(self) -> None:
        super().__post_init__()
        app = (self.corp_id, self.agent_id, self.token, self.encoding_aes_key)
        keys = "`corp_id`, `agent_id`, `token` and `encoding_aes_key`"
        if self.mode == "robot":
            if any(app) or not self.bot_id:
                raise ValueError(f"a smart robot needs `bot_id`; {keys} are for `mode: app`")
        elif self.bot_id or not all(app):
            raise ValueError(f"`mode: app` needs {keys}, and no `bot_id`")
        elif not str(self.agent_id).isdecimal():
            raise ValueError("`agent_id` must be the app's AgentId, such as 1000002")
        elif not re.fullmatch(r"[A-Za-z0-9+/]{43}", self.encoding_aes_key or ""):
            raise ValueError("`encoding_aes_key` must be the 43 characters of the app's EncodingAESKey")

    @property
    def url(self) -> str:
        """A socket's address is spelled with http too, so that files at its origin are known as the platform's."""
        usual = "https://openws.work.weixin.qq.com" if self.mode == "robot" else "https://qyapi.weixin.qq.com"
        return re.sub("^ws", "http", self.api_url) or usual

    def check_api_url(self) -> None:
        check_url(self.url, "api_url")

    def adapter(self, host: Host) -> Adapter:
        from hermes_gw.channels.wecom.app import App
        from hermes_gw.channels.wecom.robot import Robot

        return Robot(self, host) if self.mode == "robot" else App(self, host)
