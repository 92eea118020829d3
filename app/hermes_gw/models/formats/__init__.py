"""The wire formats. A new one is a module here and a row in this table."""

from hermes_gw.models.formats.anthropic import Anthropic
from hermes_gw.models.formats.base import Format
from hermes_gw.models.formats.gemini import Gemini
from hermes_gw.models.formats.ollama import Ollama
from hermes_gw.models.formats.openai import OpenAI

FORMATS: dict[str, type[Format]] = {
    "openai": OpenAI,
    "local": OpenAI,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "ollama": Ollama,
}
