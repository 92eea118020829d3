"""What an answer looks like: a card, which is the one kind of message that shows all of Markdown and can grow."""

from typing import Any

import msgspec

from hermes_gw.channels.contract import Post
from hermes_gw.channels.markup import Format, Part
from hermes_gw.channels.markup.markdown import Markdown
from hermes_gw.core.delivery import ReplyAddress

# A request may have 30 KB, counted after Feishu has expanded the styles.
_LIMIT = 24_000
_MAX_TABLES = 5


class CardMarkdown(Markdown):
    autolinks = backslashes = False

    def safe(self, plain: str) -> str:
        """It is sent as a rich text's `text` element, in which nothing is markup."""
        return plain


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _size(part: Part) -> int:
    """The content is JSON within JSON. A card with too many tables is refused too, so it counts as too long."""
    size = max(len(msgspec.json.encode(as_json(text))) for text in (part.text, part.plain))
    return size + _LIMIT * (
        sum(line.lstrip("> ").startswith("| --- |") for line in part.text.split("\n")) > _MAX_TABLES
    )


FORMAT = Format(CardMarkdown(), _LIMIT, _size)


def card(to: ReplyAddress, post: Post) -> dict[str, Any]:
    """A click tells only its chat, so each button carries the rest of the address."""
    elements: list[dict[str, Any]] = [{"tag": "markdown", "content": post.text}]
    for place, choice in enumerate(post.choices):
        value = {"command": choice.command, "thread": to.thread or "", "direct": "" if to.group else to.chat}
        elements.append(
            {
                "tag": "button",
                "type": "default" if place else "primary",
                "text": {"tag": "plain_text", "content": choice.label},
                "behaviors": [{"type": "callback", "value": value}],
            }
        )
    config = {"update_multi": True, "enable_forward": not post.choices}
    return {"schema": "2.0", "config": config, "body": {"elements": elements}}


def content(to: ReplyAddress, post: Post) -> tuple[str, dict[str, Any]]:
    """The message's type and content. What has no markup and needed no escape is an ordinary text."""
    if post.as_plain:
        return "post", {"zh_cn": {"content": [[{"tag": "text", "text": post.plain}]]}}
    if post.text == post.plain and not post.choices:
        return "text", {"text": post.text}
    return "interactive", card(to, post)
