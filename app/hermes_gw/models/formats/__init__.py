"""The wire formats. A new one is a module here and a row in this table."""

from collections.abc import Callable

from yarl import URL

from hermes_gw.models.formats.base import Format
from hermes_gw.models.formats.openai import OpenAI
from hermes_gw.models.settings import ModelSettings

FORMATS: dict[str, Callable[[ModelSettings, URL], Format]] = {
    "openai": OpenAI,
    "local": OpenAI,
}
