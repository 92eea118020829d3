"""Builds one turn's requests. The start of a prompt stays the same from turn to turn, for the provider's cache."""

from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from hermes_gw.core.tools import ToolSpec
from hermes_gw.engine.context import Job, Scratch
from hermes_gw.engine.offers import NO_OFFER
from hermes_gw.engine.options import Options
from hermes_gw.engine.settings import AgentSettings
from hermes_gw.engine.window import MOST_RATE, Background, Scale, Window, fitted, window, window_of
from hermes_gw.models.chat import Sized
from hermes_gw.models.model import Model
from hermes_gw.models.request import NO_PARAMETERS, Parameters, Request
from hermes_gw.models.sizes import PER_MESSAGE, tools_tokens
from hermes_gw.sessions.settings import SessionSettings
from hermes_gw.tokens import Counter

TRIMMED = "Older messages were left out of the prompt, because they do not fit the model's window and have no summary."


@lru_cache(256)
def _prompt_tokens(prompt: str, counter: Counter) -> int:
    return counter.count(prompt) + PER_MESSAGE if prompt else 0


def fixed_tokens(agent: AgentSettings, options: Options, counter: Counter) -> int:
    """What the instructions and the client's own tools take."""
    own = counter.count(options.instructions) + PER_MESSAGE if options.instructions else 0
    return _prompt_tokens(agent.prompt, counter) + own + tools_tokens(options.tools, counter)


def largest_prompt(window: int) -> int:
    """The rest is left for the answer."""
    return window - min(1024, window // 20)


class Prompter:
    def __init__(self, job: Job, scratch: Scratch, settings: SessionSettings) -> None:
        agent, options = job.agent, job.options
        self.offer = NO_OFFER
        self.trimmed = False
        self.background: Callable[[], Background] | None = None
        """It is asked for each request, since a tool may have forgotten something meanwhile."""
        self.operators = [place for place, own in ((0, options.instructions), (-2, options.tools)) if not own]
        """Which segments of a request hold the configuration's words alone."""
        self._job = job
        self._scratch = scratch
        self._settings = settings
        both = agent.prompt and options.instructions
        self._instructions = (
            f"{agent.prompt}\n\n{options.instructions}" if both else agent.prompt or options.instructions
        )
        self._parameters = options.parameters or NO_PARAMETERS
        if agent.parameters:
            self._parameters = Parameters.of(agent.parameters | self._parameters.fields())
        self._fixed: int | None = None
        self._window: tuple[object, Window] | None = None

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        return self.offer.specs + self._job.options.tools

    def fixed(self, model: Model) -> int:
        if self._fixed is None:
            self._fixed = fixed_tokens(self._job.agent, self._job.options, model.counter)
        return self._fixed + self.offer.tokens

    def background_limit(self, model: Model) -> int:
        """A tenth of the window, in the gateway's count."""
        return int(self.budget(model) / 10 / max(1, self.scale(model).rate))

    def _background(self, model: Model) -> Background | None:
        return self.background().within(self.background_limit(model)) if self.background else None

    def _beside_window(self, model: Model) -> int:
        background = self._background(model)
        return self.fixed(model) + (background.tokens if background else 0)

    def window(self, model: Model) -> Window:
        session, history = self._job.session, self._job.live.history
        if self._window is None or self._window[0] is not session.view:
            current = window_of(session, self._scratch.withheld, model.counter)
            self._window = session.view, window(None, [*history, *current.messages], 0) if history else current
        return self._window[1]

    def withhold_refused(self) -> bool:
        """A server that refuses one message refuses every prompt that holds it. False if there is none to leave out."""
        session, scratch = self._job.session, self._scratch
        # With no message of its own, the turn is a client's retry of the refused one.
        if not self._job.turn.input.messages or session.refused <= scratch.withheld:
            return False
        scratch.withheld, self._window = frozenset(session.refused), None
        return True

    def scale(self, model: Model) -> Scale:
        return Scale.of(self._job.session.anchor, model.name, model.endpoint.window)

    def size_of_window(self, model: Model) -> int:
        """In the model's tokens."""
        learnt = self._scratch.lessons.get(model.name)
        return min(learnt.window, model.endpoint.window) if learnt and learnt.window else model.endpoint.window

    def budget(self, model: Model) -> int:
        """What compression measures against, in the model's tokens."""
        size = self.size_of_window(model)
        return min(size, self._settings.max_tokens or size)

    def surely_small(self, model: Model, share: float) -> bool:
        """Whether the prompt is under this share of the budget, where that shows without building it."""
        counted = (
            self.fixed(model) + (self.background().tokens if self.background else 0) + self._job.session.view.tokens
        )
        anchor = self._job.session.anchor
        return MOST_RATE * counted + (anchor.reported if anchor else 0) < share * self.budget(model)

    def fill(self, model: Model) -> float:
        return self.scale(model)(self._beside_window(model) + self.window(model).tokens) / self.budget(model)

    def build(self, model: Model) -> Sized:
        fixed, current, scale = self.fixed(model), self.window(model), self.scale(model)
        background = self._background(model)
        reserved = background.tokens if background else 0
        # A history that the client keeps is sent as it came: only the model's server may say that it is too long.
        if self._job.session.created.kind == "kept":
            aim = scale.counted_at(largest_prompt(self.budget(model))) - fixed - reserved
            if current.tokens > aim:
                ceiling = scale.counted_at(largest_prompt(self.size_of_window(model))) - fixed
                whole, current = current, fitted(current, aim, ceiling, model.counter)
                self.trimmed |= (current.start, current.summary) != (whole.start, whole.summary)
        counted = fixed + current.tokens
        if background:
            # It is never the reason why a prompt does not fit.
            room = scale.counted_at(largest_prompt(self.size_of_window(model))) - counted
            messages, added = background.within(room).placed(current.messages)
            current, counted = replace(current, messages=messages), counted + added
        return Sized(
            Request(self._instructions, current.for_prompt, self.tools, self._parameters, scale(counted)), counted
        )
