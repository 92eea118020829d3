"""OpenAI's chat completions, as spoken by OpenAI, Azure, vLLM, llama.cpp, DeepSeek, Qwen and many more."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct
from yarl import URL

from hermes_gw.core.messages import (
    File,
    Finish,
    Foreign,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from hermes_gw.models.builder import CallDraft, ReplyBuilder
from hermes_gw.models.errors import classify
from hermes_gw.models.formats.base import Facts, Question, Rendering
from hermes_gw.models.framing import Framing, ServerSentEvents
from hermes_gw.models.request import Embeddings, Request, Wire, compose
from hermes_gw.models.settings import ModelSettings

_FINISH: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "content_filter": "content_filter",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: dict[str, Any] | None = None


class _Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None


class _Logprobs(Struct, gc=False):
    content: list[Any] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek

    def buckets(self) -> Usage | None:
        prompt, details = max(0, self.prompt_tokens or 0), self.prompt_tokens_details or _PromptDetails()
        # Some servers count reasoning in the total alone.
        output = max(0, self.completion_tokens or 0, (self.total_tokens or 0) - prompt)
        cached = min(prompt, max(0, details.cached_tokens or self.prompt_cache_hit_tokens or 0))
        written = min(prompt - cached, max(0, details.cache_write_tokens or details.cache_creation_input_tokens or 0))
        return Usage(prompt - cached - written, cached, written, output) if prompt or output else None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: str | None = None


class _Meta(Struct):
    n_ctx: int | None = None


class _Listed(Struct):
    id: str
    meta: _Meta | None = None  # llama.cpp
    max_model_len: int | None = None  # vLLM
    context_length: int | None = None
    context_window: int | None = None


class _Listing(Struct):
    data: list[_Listed]


class _Vector(Struct):
    embedding: list[float]
    index: int = 0


class _Vectors(Struct):
    data: list[_Vector]
    usage: _Usage | None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class OpenAI:
    def __init__(self, settings: ModelSettings, url: URL) -> None:
        self._settings = settings
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self._base = url.with_path(path or "/v1", keep_query=True)
        self.chat_url = self._at("chat/completions")
        self.framing: Callable[[], Framing] = ServerSentEvents
        self.headers = {"Content-Type": "application/json"}
        if settings.api_key and "api-version" in url.query:  # Azure's deployments
            self.headers["api-key"] = str(settings.api_key)
        elif settings.api_key:
            self.headers["Authorization"] = f"Bearer {settings.api_key}"
        quirks = settings.quirks
        self._streaming: dict[str, Any] = {"stream": quirks.stream}
        if quirks.stream and "stream_options" not in quirks.drop_parameters:
            self._streaming["stream_options"] = {"include_usage": True}

    def _at(self, path: str) -> URL:
        return (self._base / path).with_query(self._base.query)

    def render(self, request: Request, rendering: Rendering) -> Wire:
        system = {"role": self._settings.quirks.system_role, "content": request.instructions}
        tools = [{"type": "function", "function": tool} for tool in request.tools]
        return compose(
            "messages",
            [_message(message, rendering.pad_reasoning) for message in request.messages],
            {**request.parameters.fields(), "model": self._settings.served_as, **self._streaming},
            system_message=system if request.instructions else None,
            tool_fields={"tools": tools} if tools else None,
        )

    def parser(self, reply: ReplyBuilder) -> Callable[[bytes], bool]:
        return _Parser(reply).feed

    def probe(self) -> Question:
        return Question(self._at("models"))

    def facts(self, answer: bytes) -> Facts:
        listed = msgspec.json.decode(answer, type=_Listing).data
        names = tuple(model.id for model in listed)
        # A server with one model answers under any name.
        for model in listed:
            if model.id == self._settings.served_as or len(listed) == 1:
                served = model.meta.n_ctx if model.meta else None
                return Facts(served or model.max_model_len or model.context_length or model.context_window, names=names)
        return Facts(names=names)

    def embed(self, texts: Sequence[str], dimensions: int | None) -> Question:
        body = {"model": self._settings.served_as, "input": texts, "encoding_format": "float"}
        return Question(self._at("embeddings"), body | ({"dimensions": dimensions} if dimensions else {}))

    def embeddings(self, answer: bytes) -> Embeddings:
        reply = msgspec.json.decode(answer, type=_Vectors)
        vectors = [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]
        return Embeddings(vectors, reply.usage.buckets() if reply.usage else None)


def _message(message: Message, pad_reasoning: bool) -> dict[str, Any]:
    parts = message.parts
    first = parts[0]
    if isinstance(first, ToolResult):
        return {"role": "tool", "tool_call_id": first.call_id, "content": first.text}
    encoded: dict[str, Any] = {"role": message.role}
    if len(parts) == 1 and isinstance(first, Text):
        encoded["content"] = first.text
    elif any(isinstance(part, Image | File | Foreign) for part in parts):
        encoded["content"] = [_content(part) for part in parts]
    else:  # Many chat templates take a string only.
        encoded["content"] = message.text
        if calls := message.tool_calls:
            encoded["tool_calls"] = [encode_call(call) for call in calls]
        thoughts = [part.text for part in parts if isinstance(part, Reasoning)]
        if calls and (thoughts or pad_reasoning):
            # A padding is a space: some servers take an empty text for a missing one.
            encoded["reasoning_content"] = "".join(thoughts) if thoughts else " "
    if message.name:
        encoded["name"] = message.name
    return encoded


def _content(part: Part) -> Any:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": part.url} | ({"detail": part.detail} if part.detail else {})}
    if isinstance(part, File):
        data = f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"
        return {"type": "file", "file": {"filename": part.name, "file_data": data}}
    return Raw(part.json) if isinstance(part, Foreign) else part


def encode_call(call: ToolCall) -> dict[str, Any]:
    encoded = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return encoded | ({"extra_content": Raw(call.opaque)} if call.opaque else {})


class _Parser:
    def __init__(self, reply: ReplyBuilder) -> None:
        self._reply = reply
        self._by_index: dict[int, CallDraft] = {}
        self._by_id: dict[str, CallDraft] = {}

    def feed(self, document: bytes) -> bool:
        if document == b"[DONE]":
            return False
        chunk, reply = _decode_chunk(document), self._reply
        if chunk.error or chunk.object == "error":
            raise classify(None, document)
        if chunk.usage is not None:
            reply.usage = chunk.usage.buckets() or reply.usage
        if not chunk.choices:
            return False
        choice = chunk.choices[0]
        if choice.finish_reason and choice.finish_reason not in _BROKEN_OFF:
            reply.finish = _FINISH.get(choice.finish_reason, "stop")
        elif choice.message is not None and choice.delta is None and not choice.finish_reason:
            reply.finish = "stop"  # A whole document is a whole reply.
        if choice.logprobs is not None and choice.logprobs.content:
            reply.logprobs = reply.logprobs or []
            reply.logprobs += choice.logprobs.content
        delta = choice.delta or choice.message
        if delta is None:
            return False
        thought = delta.reasoning if delta.reasoning_content is None else delta.reasoning_content
        if thought is not None:
            reply.reasoning(thought)
        text = delta.content or delta.refusal
        if isinstance(text, list):
            text = "".join(str(part.get("text", "")) for part in text)
        if text:
            reply.text(text)
        for call in delta.tool_calls or ():
            self._call(call, whole=choice.delta is None)
        return bool(text or thought or delta.tool_calls)

    def _call(self, call: _Call, whole: bool) -> None:
        """Servers omit the index, reuse it, or repeat id and name on every chunk; so neither alone is trusted."""
        function = call.function or _Function()
        at_index = None if call.index is None else self._by_index.get(call.index)
        if whole or (function.name and call.index is not None and at_index is None):
            draft = None
        elif call.id and function.name:
            draft = (
                at_index
                if at_index is not None and (at_index.id == call.id or not at_index.name)
                else self._by_id.get(call.id)
            )
        elif call.index is not None:
            draft = at_index or self._by_id.get(call.id or "")
        else:
            draft = self._by_id.get(call.id or "") or (self._reply.calls[-1] if self._reply.calls else None)
        if draft is not None and function.name and not call.id and _is_whole(draft):
            draft = None
        if draft is None:
            draft = self._reply.call(call.id, function.name or "")
        draft.name = draft.name or function.name or ""
        if call.id:
            self._by_id[call.id] = draft
        if call.index is not None:
            self._by_index[call.index] = draft
        if isinstance(function.arguments, str):
            draft.arguments.append(function.arguments)
        elif function.arguments is not None:
            draft.arguments.append(msgspec.json.encode(function.arguments).decode())
        if call.extra_content:
            draft.opaque = msgspec.json.encode(call.extra_content).decode()


def _is_whole(draft: CallDraft) -> bool:
    if not draft.arguments or not draft.arguments[-1].rstrip().endswith("}"):
        return False
    try:
        msgspec.json.decode("".join(draft.arguments), type=Raw)
    except msgspec.DecodeError:
        return False
    return True
