"""Every platform. This is the only file outside a platform's folder that names it."""

from hermes_gw.channels.dingtalk.settings import DingTalkSettings
from hermes_gw.channels.discord.settings import DiscordSettings
from hermes_gw.channels.email.settings import EmailSettings
from hermes_gw.channels.feishu.settings import FeishuSettings
from hermes_gw.channels.matrix.settings import MatrixSettings
from hermes_gw.channels.mattermost.settings import MattermostSettings
from hermes_gw.channels.slack.settings import SlackSettings
from hermes_gw.channels.teams.settings import TeamsSettings
from hermes_gw.channels.telegram.settings import TelegramSettings
from hermes_gw.channels.webhook.settings import WebhookSettings
from hermes_gw.channels.wecom.settings import WeComSettings
from hermes_gw.channels.whatsapp.settings import WhatsAppSettings
from hermes_gw.channels.x.settings import XSettings

AnyChannel = (
    DingTalkSettings
    | DiscordSettings
    | EmailSettings
    | FeishuSettings
    | MatrixSettings
    | MattermostSettings
    | SlackSettings
    | TeamsSettings
    | TelegramSettings
    | WebhookSettings
    | WeComSettings
    | WhatsAppSettings
    | XSettings
)
