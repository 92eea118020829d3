"""Ollama's own API. Like the real server, it shortens a long prompt in silence unless `truncate` is false."""

import base64
import json

from aiohttp import web

from hermes_gw import tokens
from tests.fakes.model.dialect import Dialect, Output, Refusal, dump, require, subschemas, vector

_DEFAULT_NUM_CTX = 4096


class Ollama(Dialect):
    stream_type = "application/x-ndjson"

    def routes(self, chat, embed, probe):
        return [web.post("/api/chat", chat), web.post("/api/embed", embed), web.post("/api/show", probe)]

    def key(self, request):
        return request.headers.get("Authorization", "").removeprefix("Bearer ")

    def streams(self, request, body):
        return body.get("stream", True)

    async def describe(self, request):
        plain = (await request.json())["model"].startswith("plain")
        able = ["completion", *(() if plain else ("tools", "thinking")), *(["vision"] if self.fake.vision else ())]
        info = {"general.architecture": "llama", "llama.context_length": self.fake.advertise or 131072}
        return {"model_info": info, "capabilities": able, "parameters": 'stop    "<|end|>"'}

    def error(self, status, message):
        return {"error": message}

    def stream_error(self, error):
        return dump(error if isinstance(error, dict) else {"error": error}) + b"\n"

    def check(self, body, headers):
        """A model whose name starts with `plain` neither thinks nor calls tools."""
        plain, messages, waiting = body["model"].startswith("plain"), body["messages"], []
        require(not (plain and body.get("tools")), f"{body['model']} does not support tools")
        require(not (plain and body.get("think")), f'"{body["model"]}" does not support thinking')
        require(body.get("think") in (None, True, False, "low", "medium", "high", "max"), "invalid think value")
        for tool in body.get("tools", ()):
            for node in subschemas(tool["function"].get("parameters")):
                typed = all(isinstance(child, dict) for child in node.get("properties", {}).values())
                require(typed and isinstance(node.get("required", []), list), "json: cannot unmarshal bool")
        require(messages, "A request with no messages only loads the model.")
        for position, message in enumerate(messages):
            role, calls = message["role"], message.get("tool_calls") or ()
            require(role in ("system", "user", "assistant", "tool"), f"invalid role {role}")
            require(role != "system" or position == 0, "System message must be at the beginning.")
            require(isinstance(message.get("content", ""), str), "json: cannot unmarshal array into content")
            require(message.get("content", "").strip() or calls or message.get("images"), "The message is empty.")
            if role == "tool":
                require(waiting and message["tool_name"] == waiting.pop(0), "A result does not follow its call.")
            else:
                require(not waiting, "A call has no result.")
            for call in calls:
                require(isinstance(call["function"]["arguments"], dict), "json: cannot unmarshal into arguments")
                waiting.append(call["function"]["name"])
            for image in message.get("images") or ():
                require(self.fake.vision, "this model is missing data required for image input")
                base64.b64decode(image, validate=True)
        require(not waiting, "A call has no result.")

    def prompt(self, body):
        extra = json.dumps(body["tools"], separators=(",", ":")) if body.get("tools") else ""
        for message in body["messages"]:
            calls = "".join(json.dumps(call["function"]) for call in message.get("tool_calls") or ())
            yield extra + message.get("content", "") + calls, len(message.get("images") or ())
            extra = ""

    def fit(self, body, prompt):
        window = (body.get("options") or {}).get("num_ctx", _DEFAULT_NUM_CTX)
        window = min(window, self.fake.window or window)
        if prompt > window and body.get("truncate") is False:
            raise Refusal("the input length exceeds the context length")
        return min(prompt, window)

    def stream(self, answer, body):
        messages = [{"thinking": text} for text in answer.reasoning or ()] + [{"content": text} for text in answer.text]
        for message in messages + [{"tool_calls": [call]} for call in _calls(answer)]:
            yield Output(dump(_response(answer, message)) + b"\n")

    def ending(self, answer, body):
        yield dump(_response(answer, {}) | _done(answer)) + b"\n"

    def whole(self, answer, body):
        message = {"content": "".join(answer.text), "thinking": "".join(answer.reasoning or ())}
        message["tool_calls"] = _calls(answer)
        return _response(answer, {name: value for name, value in message.items() if value}) | _done(answer)

    def embedded(self, body):
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        vectors = [vector(text, body.get("dimensions")) for text in texts]
        return {"model": body["model"], "embeddings": vectors, "prompt_eval_count": sum(map(tokens.count, texts))}


def _calls(answer):
    return [
        {"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.parsed}}
        for index, call in enumerate(answer.calls)
    ]


def _response(answer, message):
    message = {"role": "assistant", "content": ""} | message
    return {"model": answer.model, "created_at": "2026-01-01T00:00:00Z", "message": message, "done": False}


def _done(answer):
    done = {"done": True, "done_reason": "length" if answer.finish == "length" else "stop"}
    if usage := answer.usage:
        done |= {"prompt_eval_count": usage.prompt, "eval_count": usage.output}
        done |= {"prompt_eval_cached_count": usage.cached_input} if usage.cached_input else {}
    return done
