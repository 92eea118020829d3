"""Google's Gemini API, with Gemini 3's rules for thought signatures."""

import base64
import json
import re

from aiohttp import web

from tests.fakes.model.dialect import Dialect, Output, Refusal, event, require, subschemas, vector

_FIELDS = {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings"}
_DATA = {"text", "inlineData", "fileData", "functionCall", "functionResponse"}
_STATUS = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
_FINISH = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
_UNSIGNED = "skip_thought_signature_validator"


class Gemini(Dialect):
    def __init__(self, fake):
        super().__init__(fake)
        self._issued = {_UNSIGNED}

    def routes(self, chat, embed, probe):
        model = "/{version:v1|v1beta}/models/{model:[^/:]+}"
        return [
            web.post(model + ":{method:(streamG|g)enerateContent}", chat),
            web.post(model + ":batchEmbedContents", embed),
            web.get(model, probe),
        ]

    def key(self, request):
        return request.headers.get("x-goog-api-key")

    def wrong_key(self):
        return Refusal("API key not valid. Please pass a valid API key.")

    def streams(self, request, body):
        streams = request.match_info["method"].startswith("stream")
        require(not streams or request.query.get("alt") == "sse", "Without alt=sse the stream is one JSON array.")
        return streams

    def model(self, request, body):
        return request.match_info["model"]

    async def describe(self, request):
        window = {"inputTokenLimit": self.fake.advertise} if self.fake.advertise else {}
        return {"name": f"models/{request.match_info['model']}", "outputTokenLimit": 65536, "thinking": True} | window

    def error(self, status, message):
        return {"error": {"code": status, "message": message, "status": _STATUS.get(status, "INTERNAL")}}

    def check(self, body, headers):
        require(body.keys() <= _FIELDS, f"Invalid JSON payload received. Unknown name {body.keys() - _FIELDS}")
        require("toolConfig" not in body or body.get("tools"), "Function calling config is set without declarations.")
        thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
        require(not thinking.keys() >= {"thinkingBudget", "thinkingLevel"}, "Set only one of budget and level.")
        for declared in (d for tool in body.get("tools", ()) for d in tool["functionDeclarations"]):
            require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", declared["name"]), "Invalid function name.")
            schema = declared.get("parametersJsonSchema", {"type": "object"})
            require(schema.get("type") == "object", "parameters_json_schema must describe an object.")
            for node in subschemas(schema):
                require(node.get("type") != "array" or "items" in node, "items: missing field.")
                require("$ref" not in node or all(key[0] == "$" for key in node), "A reference stands alone.")
        contents, waiting = body["contents"], []
        require(contents, "contents is not specified")
        require(contents[-1]["role"] == "user", "Requests ending with a model turn are not supported.")
        for position, content in enumerate(contents):
            parts = content["parts"]
            require(content["role"] == ("model" if position % 2 else "user"), "The turns are out of order.")
            require(parts, "contents.parts must not be empty.")
            answered = [_named(part["functionResponse"]) for part in parts if "functionResponse" in part]
            require(answered == waiting, "The function response parts must match the function call parts.")
            require(len(answered) in (0, len(parts)), "A function response turn may hold nothing else.")
            waiting = [_named(part["functionCall"]) for part in parts if "functionCall" in part]
            for part in parts:
                self._check_part(part)
        for content in reversed(contents):
            if content["role"] == "user" and "functionResponse" not in content["parts"][0]:
                break
            calls = [part for part in content["parts"] if "functionCall" in part]
            require(not calls or calls[0].get("thoughtSignature"), "Function call is missing a thought_signature.")

    def _check_part(self, part):
        require(len(part.keys() & _DATA) == 1 and part.get("text") != "", "parts.data: it must have one field")
        require(part.get("thoughtSignature", _UNSIGNED) in self._issued, "Corrupted thought signature.")
        require(isinstance(part.get("functionCall", {}).get("args", {}), dict), "Invalid value at function_call.args")
        require(isinstance(part.get("functionResponse", {}).get("response", {}), dict), "Invalid value at response")
        require(self.fake.vision or not _is_image(part), "Image input modality is not enabled for this model")

    def prompt(self, body):
        extra = json.dumps(body["tools"], separators=(",", ":")) if body.get("tools") else ""
        for content in filter(None, (body.get("systemInstruction"), *body["contents"])):
            yield extra + "".join(map(_text, content["parts"])), sum(map(_is_image, content["parts"]))
            extra = ""

    def fit(self, body, prompt):
        if (window := self.fake.window) and prompt > window:
            raise Refusal(f"The input token count ({prompt}) exceeds the maximum number of tokens allowed ({window}).")
        return prompt

    def remember(self, answer):
        """Signatures are bytes, so a scripted one goes out in base64."""
        if answer.signature or answer.calls:
            answer.signature = base64.b64encode((answer.signature or f"signed{len(self._issued)}").encode()).decode()
            self._issued.add(answer.signature)

    def stream(self, answer, body):
        for part in _parts(answer):
            yield Output(event(_response(answer, [part])))

    def ending(self, answer, body):
        last = {"text": ""} | ({"thoughtSignature": answer.signature} if answer.signature and not answer.calls else {})
        yield event(_response(answer, [last], last=True)).replace(b"\n\n", b"\r\n\r\n")

    def whole(self, answer, body):
        parts = list(_parts(answer))
        if parts and answer.signature and not answer.calls:
            parts[-1]["thoughtSignature"] = answer.signature
        return _response(answer, parts, last=True)

    def embedded(self, body):
        requests = body["requests"]
        require(0 < len(requests) <= 100, "at most 100 requests can be in one batch")
        require(all(request["model"].startswith("models/") for request in requests), "unexpected model name format")
        vectors = [vector(r["content"]["parts"][0]["text"], r.get("outputDimensionality")) for r in requests]
        return {"embeddings": [{"values": values} for values in vectors]}


def _named(call):
    return call.get("id"), call["name"]


def _is_image(part):
    return (part.get("inlineData") or part.get("fileData") or {}).get("mimeType", "").startswith("image/")


def _text(part):
    call = part.get("functionCall") or part.get("functionResponse")
    return call["name"] + json.dumps(call.get("args") or call.get("response") or {}) if call else part.get("text", "")


def _parts(answer):
    yield from ({"text": text, "thought": True} for text in answer.reasoning or ())
    yield from ({"text": text} for text in answer.text)
    for index, call in enumerate(answer.calls):
        signed = {} if index else {"thoughtSignature": answer.signature}
        yield {"functionCall": {"id": call.id, "name": call.name, "args": call.parsed}} | signed


def _response(answer, parts, last=False):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
    response = {"candidates": [candidate], "modelVersion": answer.model}
    if last:
        candidate["finishReason"] = _FINISH[answer.finish]
    if usage := answer.usage:
        counts = {"promptTokenCount": usage.prompt, "totalTokenCount": usage.total if last else usage.prompt}
        if last:
            thoughts = usage.output // 2 if answer.reasoning else 0
            counts |= {"candidatesTokenCount": usage.output - thoughts, "thoughtsTokenCount": thoughts}
            counts["cachedContentTokenCount"] = usage.cached_input
        response["usageMetadata"] = {name: count for name, count in counts.items() if count}
    return response
