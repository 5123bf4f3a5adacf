"""A strict fake of the Messages, Responses and Chat Completions APIs, with its own bill.

It answers by a script in the form that ScriptedModel takes. `fault` may return one of "overloaded",
"truncated", "silent", "pings", an error to send inside the stream, a status code, or
(status, error type, message, headers).
"""

import asyncio
import json
import threading
from collections import Counter, defaultdict
from hashlib import sha256

from agentrt.core.messages import Message, Request, ToolResult, ToolSpec, ToolUse
from agentrt.testing import ScriptedModel
from tests.support import dialects, rules
from tests.support.loopback import Loopback

RATES = {
    "input_tokens": 2,
    "output_tokens": 10,
    "cache_read_input_tokens": 0.1,
    "cache_creation_input_tokens": 2.5,
}
PROMPT = ("system", "instructions", "tools", "messages", "input")
STOPS = {
    "end": "end_turn",
    "tools": "tool_use",
    "pause": "pause_turn",
    "overflow": "model_context_window_exceeded",
    "invalid": "schema_enforcement_failed",
}


def tokens(value):
    files = sum(rules.file_tokens(one) - len(one["data"]) // 4 for one in rules.sources(value))
    return len(json.dumps(value, ensure_ascii=False)) // 4 + files


class Provider(Loopback):
    def __init__(self, script):
        super().__init__()
        self.script, self.window, self.padding = script, 1_000_000, 0
        self.fault, self.pace = lambda request: None, 0  # seconds between a reply's events
        self.requests, self.bodies, self.answered, self.refusals, self.keys = [], [], [], [], set()
        self.ping_seconds, self._held = 0.05, None
        self.dialect, self.headers, self.counts = dialects.Chat(), [], 0
        self.usage, self._paused, self.rare_blocks = Counter(), [], True
        self.bills = defaultdict(float)  # by the path in front of /v1, so each run can have its own
        self._issued, self._cache, self._lock = defaultdict(list), set(), threading.Lock()

    @property
    def bill(self):
        return sum(self.bills.values())

    @property
    def options(self):
        return {"base_url": self.url}

    def answer(self, http):
        body = json.loads(http.body())
        account, _, endpoint = http.path.partition("/v1/")
        self.keys.add(http.headers.get("authorization"))
        self.headers.append(http.headers)
        size = tokens(rules.uncached([body.get(part) for part in PROMPT]))
        if endpoint in ("messages/count_tokens", "responses/input_tokens"):
            self.counts += 1
            return http.send(json.dumps({"input_tokens": size}), content_type="application/json")
        chat = {"chat/completions": self.dialect, "responses": dialects.Responses()}.get(endpoint)
        try:
            rules.require(chat or endpoint == "messages", f"no such endpoint: {http.path}")
            request = chat.request(body) if chat else self._checked(body)
            rules.require(
                size <= self.window, f"prompt is too long: {size} tokens > {self.window} maximum"
            )
        except rules.Refused as refusal:
            self.refusals.append(str(refusal))
            return _error(http, 400, "invalid_request_error", str(refusal))
        self.requests.append(request)
        self.bodies.append(body)
        fault = self.fault(request)
        if isinstance(fault, int | tuple):
            return _error(http, *(fault if isinstance(fault, tuple) else (fault,)))
        reply = asyncio.run(ScriptedModel(self.script).complete(request))
        output, room = reply.message.size // 4 + self.padding, self.window - size
        stop = "max_tokens" if output > min(request.max_tokens, room) else reply.stop
        usage = self._charge(account, body, size, min(output, request.max_tokens, room), chat)
        if chat:
            counts = dict(
                zip(("inputs", "outputs", "read", "written"), usage.values(), strict=True)
            )
            events = chat.events(reply.message, stop, counts | {"inputs": size})
        else:
            events = self._events(body, reply.message, stop, usage)
        if fault:
            events = events[:-3]  # in the middle of the last block
        if fault == "overloaded" or isinstance(fault, dict):
            error = {"type": "overloaded_error", "message": "Overloaded"}
            events.append({"type": "error", "error": error if fault == "overloaded" else fault})
        lines = [
            ("" if chat else f"event: {e['type']}\n") + f"data: {json.dumps(e)}\n\n" for e in events
        ]
        if not fault:
            self.answered.append(request)
        http.send("" if self.pace else "".join(lines), content_type="text/event-stream")
        for line in lines if self.pace else ():
            http.wfile.write(line.encode())
            self.closing.wait(self.pace)
            if self._held and self._held[0] in line:
                self._held[1].wait(60)
        if fault == "silent":
            self.closing.wait(60)
        while fault == "pings" and not self.closing.wait(self.ping_seconds):
            empty = 'data: {"choices": [{"delta": {"content": ""}}], "type": "keepalive"}'
            http.wfile.write(f"{empty if chat else 'event: ping'}\n\n".encode())

    def caught_after(self, words, stream):
        """A stream's events, with the reply held after these words until some text is read."""
        self._held, self.pace, events = (words, read := threading.Event()), 0.01, []
        for event in stream:
            events.append(event)
            if event.type == "text":
                read.set()
        return events

    def _checked(self, body):
        rules.check(body, self._issued, self._paused)
        messages = tuple(
            Message(
                message["role"],
                "".join(b["text"] for b in message["content"] if b["type"] == "text"),
                tuple(
                    ToolUse(b["id"], b["name"], json.dumps(b["input"]))
                    for b in message["content"]
                    if b["type"] == "tool_use"
                ),
                tuple(
                    ToolResult(b["tool_use_id"], _text(b["content"]), b["is_error"])
                    for b in message["content"]
                    if b["type"] == "tool_result"
                ),
            )
            for message in body["messages"]
        )
        tools = tuple(
            ToolSpec(t["name"], t["description"], json.dumps(t["input_schema"]))
            for t in body.get("tools", ())
        )
        system = "".join(block["text"] for block in body.get("system", ()))
        return Request(
            messages, system, tools, final="tool_choice" in body, max_tokens=body["max_tokens"]
        )

    def _charge(self, account, body, size, output, chat):
        with self._lock:
            read, written = chat.cached(size) if chat else self._use_cache(body)
            usage = dict(
                zip(RATES, (max(size - read - written, 0), output, read, written), strict=True)
            )
            self.usage.update(usage)
            self.bills[account] += sum(RATES[name] * count for name, count in usage.items()) / 1e6
        return usage

    def _use_cache(self, body):
        """Prefixes are written at breakpoints, found up to 20 blocks back, and need 1,024
        tokens."""
        blocks = [*body.get("tools", ()), *body.get("system", ())]
        first_message = len(blocks)
        blocks += [block for message in body["messages"] for block in message["content"]]
        running, size, prefixes = sha256(body["model"].encode()), 0, []
        for position, block in enumerate(blocks):
            choice = body.get("tool_choice") if position == first_message else None
            running.update(json.dumps([choice, rules.uncached(block)]).encode())
            size += tokens(rules.uncached(block))
            prefixes.append((running.hexdigest(), size))
        marks = [
            at
            for at, block in enumerate(blocks)
            if "cache_control" in block and prefixes[at][1] >= 1024
        ]
        hits = [
            size
            for at in marks
            for name, size in prefixes[max(0, at - 19) : at + 1]
            if name in self._cache
        ]
        self._cache.update(prefixes[at][0] for at in marks)
        read = max(hits, default=0)
        return read, prefixes[marks[-1]][1] - read if marks else 0

    def _events(self, body, message, stop, usage):
        signature = rules.signatures(body)[-1]
        thought = dialects.THOUGHT if body.get("thinking", {}).get("display") else ""
        rare = [
            {"type": "redacted_thinking", "data": signature[:20]},
            {"type": "thinking", "thinking": "", "signature": signature},
            {"type": "from_the_future", "z": 1, "a": {"nested": [None, "é"]}},
        ]
        blocks = [
            {"type": "thinking", "thinking": thought, "signature": signature},
            *(rare if self.rare_blocks else []),
            *([{"type": "text", "text": message.text}] if message.text else []),
            *(
                {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)}
                for c in message.calls
            ),
        ]
        if stop == "end" and not (message.text or message.calls):
            blocks = blocks[2:3]
        self._issued[signature].append(blocks)
        if stop == "pause":
            self._paused.append(blocks)
        start = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [],
            "stop_reason": None,
            "usage": usage | {"output_tokens": 1},
        }
        events = [{"type": "message_start", "message": start}]
        for index, block in enumerate(blocks):
            empty, deltas = _streamed(block)
            events.append(
                {"type": "content_block_start", "index": index, "content_block": block | empty}
            )
            events += [
                {"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas
            ]
        ending = {
            "type": "message_delta",
            "delta": {"stop_reason": STOPS.get(stop, stop)},
            "usage": {"output_tokens": usage["output_tokens"]},
        }
        events.insert(-1, {"type": "ping"})
        return [*events, ending, {"type": "message_stop"}]


def _text(content):
    return content if isinstance(content, str) else content[0]["text"]


def _streamed(block):
    def halves(kind, key, text):
        return [
            {"type": kind, key: half} for half in (text[: len(text) // 2], text[len(text) // 2 :])
        ]

    match block["type"]:
        case "thinking":
            signed = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [
                *halves("thinking_delta", "thinking", block["thinking"]),
                signed,
            ]
        case "text":
            return {"text": ""}, halves("text_delta", "text", block["text"])
        case "tool_use":
            return {"input": {}}, halves(
                "input_json_delta", "partial_json", json.dumps(block["input"])
            )
    return {}, []


def _error(http, status, kind="api_error", message="Something went wrong.", headers=None):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    http.send(
        json.dumps(body),
        status,
        content_type="application/json",
        **({"retry_after_ms": 1} if headers is None else headers),
    )
