"""What memory adds to one turn's prompts."""

from hermes_gw.core.journal import Entry
from hermes_gw.core.messages import Message
from hermes_gw.engine.context import Job, Services
from hermes_gw.engine.intent.settings import Effects
from hermes_gw.engine.prompt import Prompter
from hermes_gw.models.model import Model


async def recall(
    services: Services, job: Job, prompter: Prompter, asked: Message, effects: Effects, model: Model
) -> list[Entry]:
    return []
