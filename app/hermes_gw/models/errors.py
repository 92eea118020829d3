"""How a model call fails, named by what to do next. Only error responses are classified, never what a model says."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import msgspec

from hermes_gw.core.errors import GatewayError

Fault = Literal[
    "unreachable",  # No answer or a broken one: try again.
    "timeout",
    "busy",
    "malformed",  # Blank, or raw tool markup: try once more.
    "reasoning_rejected",  # Try again without the old reasoning.
    "reasoning_missing",  # Try again with reasoning on every tool call.
    "images_rejected",  # Try again with a note in place of each image.
    "overflow",  # Shorten the prompt.
    "refused",  # Credentials or the model's name are wrong: only an operator can mend it.
    "rejected",  # The request is wrong for this model.
]

_MAX_DETAIL = 400
_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)|maximum context|too many (input )?tokens"
    r"|(prompt|input) (is )?too (long|large)"
    r"|exceeds? the (model's )?max\w* (number of |allowed )?(input )?(tokens|length|model length)|max_model_len"
    r"|maximum (model|prompt|sequence) length|range of input length|token limit exceeded|exceeded (model )?token limit"
    r"|reduce the length of the (messages|prompt)|max_new_tokens` must be|上下文.{0,8}(超|过长)|超.{0,12}(长度|上下文)",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r'(?:"n_ctx":\s*|context (?:length|size|window) (?:is |of )?(?:only )?\(?|tokens > |tokens allowed \(?)(\d{3,8})',
    re.IGNORECASE,
)
_REPAIRS: tuple[tuple[Fault, re.Pattern[str]], ...] = (
    (
        "reasoning_missing",
        re.compile(
            r"(missing|requir\w+|must be passed).{0,40}reasoning_content"
            r"|reasoning_content.{0,60}(missing|requir|must be passed)",
            re.I,
        ),
    ),
    ("reasoning_rejected", re.compile(r"signature|reasoning_content|`(redacted_)?thinking`|thinking.{0,3}block", re.I)),
    (
        "images_rejected",
        re.compile(
            r"(image|vision|multi-?modal).{0,60}(not (\w+ )?(support|allow|accept|enabled)|unsupported|only supported)"
            r"|(not (\w+ )?(support|allow|accept)|not a|unknown variant).{0,40}(image|vision|multi-?modal)",
            re.I,
        ),
    ),
)


class ModelError(GatewayError):
    status = 502

    def __init__(self, fault: Fault, message: str, *, retry_after: float | None = None, window: int | None = None):
        super().__init__(message, code=f"model_{fault}", retry_after=retry_after)
        self.fault: Fault = fault
        self.window = window
        """The real size of the window, where an overflow revealed it."""
        if fault == "timeout":
            self.status = 504
        elif fault == "overflow":
            self.status, self.code = 400, "context_length_exceeded"


def classify(status: int | None, body: bytes, headers: Mapping[str, str] | None = None) -> ModelError:
    """Read an error response, or with no status an error object inside a stream. The body counts before the status."""
    text = body.decode(errors="replace")
    detail = " ".join(_message(body, text).split())[:_MAX_DETAIL]
    message = f"it answered {status}: {detail}".removesuffix(": ") if status else f"it reported an error: {detail}"
    # A rate limit often speaks of too many tokens as well.
    if status != 429 and (_OVERFLOW.search(detail) or "context_length_exceeded" in text or status == 413):
        window = _WINDOW.search(text)
        return ModelError("overflow", message, window=int(window[1]) if window else None)
    if status in (400, 422, 500):
        for fault, pattern in _REPAIRS:
            if pattern.search(detail):
                return ModelError(fault, message)
    if status in (429, 503, 529):
        return ModelError("busy", message, retry_after=_retry_after((headers or {}).get("Retry-After")))
    if status is None or status >= 500 or status in (408, 409):
        return ModelError("unreachable", message)
    if status in (401, 403):
        return ModelError("refused", f"it answered {status}; check its api_key")
    if status in (402, 404, 405) or status < 400:
        return ModelError("refused", f"{message}; check its url and model")
    return ModelError("rejected", message)


def _message(body: bytes, text: str) -> str:
    try:
        value: Any = msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return re.sub(r"<[^<>]*>", " ", text)
    value = value[0] if isinstance(value, list) and value else value
    for key in ("error", "detail", "message"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return value if isinstance(value, str) else text


def _retry_after(value: str | None) -> float | None:
    if not value:
        return None
    if re.fullmatch(r"\d{1,9}(\.\d+)?", value):
        return float(value)
    try:
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None
