"""How servers behind the openai SDK differ: what each refuses, and how it words a reply.

Sources. OpenAI: the types of openai 3.76, and BerriAI/litellm#34569 for tools on Chat Completions.
Gemini: ai.google.dev/gemini-api/docs/thought-signatures, as its users' reports quote it. DeepSeek:
api-docs.deepseek.com/guides/thinking_mode. OpenRouter, Ollama, vLLM: their users' reports.
"""

import json
from hashlib import sha256

from agentrt.core.messages import Message, Request, ToolResult, ToolSpec, ToolUse
from tests.support.rules import check_schema, require

THOUGHT = "Let me think."


def seal(text):
    return sha256(text.encode()).hexdigest()[:24]


class Chat:
    """Plain Chat Completions, as llama.cpp speaks it."""

    limit = "max_tokens"
    fields = ("role", "content", "tool_calls", "tool_call_id")

    def request(self, body):
        self.check(body)
        system, messages, pending = "", [], []
        for entry in body["messages"]:
            require(entry.keys() <= set(self.fields), f"property is unsupported: {list(entry)}")
            if entry["role"] == "tool":
                require(pending and pending.pop(0) == entry["tool_call_id"], "an orphaned result")
                require(isinstance(entry["content"], str), "Image URLs are only allowed for 'user'")
                _add_result(messages, entry["tool_call_id"], entry["content"])
                continue
            require(not pending, "an unanswered tool call")
            calls = tuple(
                ToolUse(c["id"], c["function"]["name"], c["function"]["arguments"])
                for c in entry.get("tool_calls", ())
            )
            require(all(call.parsed() is not None for call in calls), "arguments are not JSON")
            pending = [call.id for call in calls]
            require(len(set(pending)) == len(pending), "two calls have one id")
            if calls:
                self.check_turn(entry)
            if entry["role"] == "system":
                system = entry["content"]
            else:
                messages.append(Message(entry["role"], _text(entry["content"] or ""), calls))
        if "response_format" in body:
            check_schema(body["response_format"]["json_schema"]["schema"], ["maxItems"])
        tools = tuple(ToolSpec(t["function"]["name"], "", "") for t in body.get("tools", ()))
        return Request(tuple(messages), system, tools, final=not tools, max_tokens=body[self.limit])

    def check(self, body):
        pass

    def check_turn(self, entry):
        pass

    def events(self, message, stop, usage):
        deltas = [{"role": "assistant"}, *self.thinking(message), *self.content(message.text)]
        for index, call in enumerate(message.calls):
            deltas += [{"tool_calls": [piece]} for piece in self.pieces(index, call)]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        ending = {"index": 0, "delta": {}, "finish_reason": self.finish(stop)}
        return [*chunks, {"choices": [ending]}, {"choices": [], "usage": self.usage(**usage)}]

    def thinking(self, message):
        return []

    def content(self, text):
        return [{"content": text[:5]}, {"content": text[5:]}]

    def pieces(self, index, call):
        first = {"name": call.name, "arguments": call.arguments[:3]}
        yield {"index": index, "id": call.id, "function": first}
        yield {"index": index, "function": {"arguments": call.arguments[3:]}}

    def finish(self, stop):
        words = {"tools": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
        return words.get(stop, "stop")

    def usage(self, inputs, outputs, read, written):
        cache = {"cached_tokens": read, "cache_write_tokens": written}
        return {
            "prompt_tokens": inputs,
            "completion_tokens": outputs,
            "prompt_tokens_details": cache,
        }

    def cached(self, inputs):
        """The tokens read from the cache, and written to it."""
        return 0, 0


def _text(content):
    """Each file is shown as the start of its address."""
    if isinstance(content, str):
        return content
    shown = []
    for part in content:
        match part:
            case {"type": "text" | "input_text", "text": text}:
                shown.append(text)
            case (
                {"type": "image_url", "image_url": {"url": url}}
                | {"type": "input_image", "image_url": str(url), "detail": _}
                | {"type": "file", "file": {"filename": _, "file_data": url}}
                | {"type": "input_file", "filename": _, "file_data": url}
            ):
                shown.append(url.partition(";base64,")[0])
            case _:
                require(False, f"Invalid content part: {list(part)}")
    return " ".join(shown)


def _whole(call):
    return {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}


def _add_result(messages, call, text):
    earlier = messages.pop().results if messages[-1].results else ()
    messages.append(Message("user", results=(*earlier, ToolResult(call, text))))


class OpenAI(Chat):
    """Chat Completions at OpenAI, or at a gateway to it."""

    limit = "max_completion_tokens"

    def check(self, body):
        require(
            "max_tokens" not in body,
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
            "'max_completion_tokens' instead.",
        )
        require(
            "tools" not in body,
            f"Function tools with reasoning_effort are not supported for {body['model']} in "
            "/v1/chat/completions. Please use /v1/responses instead.",
        )

    def cached(self, inputs):
        return inputs // 4, inputs // 2


class OpenRouter(Chat):
    fields = (*Chat.fields, "reasoning", "reasoning_details")

    def details(self, call_id):
        return {"type": "reasoning.text", "index": 0, "text": THOUGHT, "signature": seal(call_id)}

    def check_turn(self, entry):
        sent = [self.details(entry["tool_calls"][0]["id"])]
        require(entry.get("reasoning_details") == sent, "thinking blocks cannot be modified")

    def thinking(self, message):
        whole = self.details(message.calls[0].id if message.calls else "")
        for text, signature in ((THOUGHT[:4], None), (THOUGHT[4:], None), ("", whole["signature"])):
            piece = whole | {"text": text, "signature": signature}
            yield {"reasoning": text, "reasoning_details": [piece]}

    def cached(self, inputs):
        return inputs // 4, inputs // 2


class Gemini(Chat):
    def check_turn(self, entry):
        first = entry["tool_calls"][0]
        signature = first.get("extra_content", {}).get("google", {}).get("thought_signature")
        require(
            signature in (seal(first["id"]), "skip_thought_signature_validator"),
            "Function call is missing a thought_signature in functionCall parts.",
        )

    def pieces(self, index, call):
        signed = {"extra_content": {"google": {"thought_signature": seal(call.id)}}}
        yield _whole(call) | ({} if index else signed)

    def finish(self, stop):
        return "stop" if stop == "tools" else super().finish(stop)

    def usage(self, inputs, outputs, read, written):
        seen = {"prompt_tokens": inputs, "completion_tokens": outputs // 2}  # without the thinking
        return seen | {"total_tokens": inputs + outputs}


class DeepSeek(Chat):
    fields = (*Chat.fields, "reasoning_content")

    def check(self, body):
        require("response_format" not in body, "This response_format type is unavailable now")

    def check_turn(self, entry):
        require(
            entry.get("reasoning_content") in (THOUGHT, ""),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )

    def thinking(self, message):
        return [{"content": None, "reasoning_content": part} for part in (THOUGHT[:4], THOUGHT[4:])]

    def usage(self, inputs, outputs, read, written):
        return {
            "prompt_tokens": inputs,
            "completion_tokens": outputs,
            "prompt_cache_hit_tokens": read,
        }

    def cached(self, inputs):
        return inputs // 4, 0


class Ollama(Chat):
    fields = (*Chat.fields, "reasoning")

    def thinking(self, message):
        return [{"content": "", "reasoning": THOUGHT}]

    def pieces(self, index, call):
        yield _whole(call) | {"index": 0}


class Vllm(Chat):
    """Without a reasoning parser, so that the thinking is in the content."""

    window = 12_000

    def check(self, body):
        require(
            body["max_tokens"] + len(json.dumps(body["messages"])) // 4 <= self.window,
            f"This model's maximum context length is {self.window} tokens. However, you requested "
            f"{body['max_tokens']} output tokens and your prompt contains more.",
        )

    def content(self, text):
        draft = '```json\n{"total": -1}\n```'
        return [
            {"content": part} for part in ("<thi", f"nk>\n{THOUGHT} {draft}\n</think>\n\n", text)
        ]

    def usage(self, inputs, outputs, read, written):
        return {
            "prompt_tokens": inputs,
            "completion_tokens": outputs,
            "prompt_tokens_details": None,
        }


class Parts(Chat):
    """Content as a list of parts, as Mistral gives it."""

    def content(self, text):
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}
        return [{"content": [thought]}, {"content": [{"type": "text", "text": text}]}]

    def finish(self, stop):
        return "eos" if stop == "end" else super().finish(stop)


class Responses:
    cached = OpenAI.cached

    def request(self, body):
        allowed = (
            "model input instructions max_output_tokens store stream reasoning include tools "
            "tool_choice text temperature"
        )
        require(body.keys() <= set(allowed.split()), f"Unknown parameter among {list(body)}")
        require(body["store"] is False and body["max_output_tokens"] >= 16, "it would be stored")
        messages, pending, before = [], [], {}
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "reasoning":
                require(item.get("encrypted_content") == seal(item["id"]), "Item not found")
            elif kind == "function_call_output":
                require(item["call_id"] in pending, "No tool call found for function call output")
                pending.remove(item["call_id"])
                _add_result(messages, item["call_id"], _text(item["output"]))
            elif item.get("role") == "user":
                require(not pending, "No tool output found for function call")
                messages.append(Message("user", _text(item["content"])))
            else:
                self._add_turn(messages, pending, item, before)
            require(
                before.get("type") != "reasoning" or "id" in item,
                "Item of type 'reasoning' was provided without its required following item.",
            )
            before = item
        require(not pending, "No tool output found for function call")
        if "text" in body:
            check_schema(body["text"]["format"]["schema"], ["maxItems"])
        for tool in body.get("tools", ()):
            require(tool["strict"] is False, "'additionalProperties' is required to be false")
        tools = tuple(ToolSpec(tool["name"], "", "") for tool in body.get("tools", ()))
        final, limit = "tool_choice" in body, body["max_output_tokens"]
        return Request(tuple(messages), body.get("instructions", ""), tools, "", final, limit)

    def _add_turn(self, messages, pending, item, before):
        require(
            "id" not in item or "id" in before,
            "Item was provided without its required 'reasoning' item.",
        )
        turn = messages.pop() if messages[-1].role == "assistant" else Message("assistant")
        if item.get("type") == "function_call":
            pending.append(item["call_id"])
            call = ToolUse(item["call_id"], item["name"], item["arguments"])
            messages.append(Message("assistant", turn.text, (*turn.calls, call)))
        else:
            content = item["content"]
            text = content if isinstance(content, str) else content[0]["text"]
            messages.append(Message("assistant", text, turn.calls))

    def events(self, message, stop, usage):
        summary = [{"type": "summary_text", "text": THOUGHT}]
        items = [{"type": "reasoning", "id": "rs_1", "summary": summary}]
        items[0]["encrypted_content"] = seal("rs_1")
        if message.text:
            part = {"type": "output_text", "text": message.text, "annotations": []}
            items.append({"type": "message", "id": "msg_1", "role": "assistant", "content": [part]})
        for call in message.calls:
            names = {"id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
            items.append({"type": "function_call", "arguments": call.arguments, **names})
        cache = {"cached_tokens": usage["read"], "cache_write_tokens": usage["written"]}
        used = {"input_tokens": usage["inputs"], "output_tokens": usage["outputs"]}
        why = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(stop)
        response = {
            "usage": used | {"input_tokens_details": cache},
            "incomplete_details": why and {"reason": why},
        }
        events = [{"type": "response.created"}]
        for item in items:  # what is added may be incomplete, so only what is done counts
            events.append({"type": "response.output_item.added", "item": {"type": item["type"]}})
            if item["type"] == "reasoning":
                events.append({"type": "response.reasoning_summary_text.delta", "delta": THOUGHT})
            if item["type"] == "message":
                halves = message.text[:5], message.text[5:]
                events += [{"type": "response.output_text.delta", "delta": half} for half in halves]
            events.append({"type": "response.output_item.done", "item": item})
        ending = "response.incomplete" if why else "response.completed"
        return [*events, {"type": ending, "response": response}]
