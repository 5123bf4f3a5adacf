"""OpenTelemetry spans by the GenAI conventions, sent over OTLP/HTTP.

A span is made from a journal row when that row is committed, and its ids derive from the run's. So
every process that drives a run adds to one trace, and a replayed call is not counted again.
"""

import atexit
import json
import os
from functools import cache
from hashlib import sha256
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from agentrt.core.text import clip
from agentrt.core.version import __version__
from agentrt.history.observer import Observer
from agentrt.store.base import Store
from agentrt.store.records import Batch, CallRecord, RunRecord

_TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_creation.input_tokens",
}


@cache
def _pipeline(*_configuration: str | None) -> tuple[BatchSpanProcessor, Resource]:
    processor = BatchSpanProcessor(
        OTLPSpanExporter(timeout=3), max_queue_size=100_000, schedule_delay_millis=200
    )
    atexit.register(processor.shutdown)
    return processor, Resource.create(
        {"service.name": os.environ.get("OTEL_SERVICE_NAME", "agentrt")}
    )


class Tracing(Observer):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._processor, self._resource = _pipeline(
            os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"),
            os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
        )
        self._content = (
            os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower()
            == "true"
        )
        self._counted: dict[tuple[str, str], list[int]] = {}  # tokens of a call's withdrawn replies

    def of_child(self, call: CallRecord) -> Observer:
        return Tracing(self._store)

    async def performing(self, call: CallRecord) -> None:
        self._counted.setdefault((call.id, call.digest), [getattr(call, name) for name in _TOKENS])

    def committed(self, run: RunRecord, batch: Batch) -> None:
        for call in batch.calls:
            if call.finished and call.kind in ("model", "tool"):
                self._call(run, call)
        for step in batch.steps:
            self._send(
                run,
                f"phase {step.phase}",
                f"step {step.step}",
                "run",
                (step.started, step.ended),
                {"agentrt.step": step.step},
            )

    def ended(self, run: RunRecord) -> None:
        status = {"agentrt.status": run.status}
        if run.status in ("done", "cancelled"):
            agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": run.agent}
            self._send(
                run,
                f"invoke_agent {run.agent}",
                "run",
                None,
                (run.created, run.updated),
                agent | status,
            )
        else:
            self._send(
                run,
                f"run {run.status}",
                f"stop {run.fence}",
                "run",
                (run.updated, run.updated),
                status,
                run.error,
            )

    def _call(self, run: RunRecord, call: CallRecord) -> None:
        counted = self._counted.pop((call.id, call.digest), [0] * len(_TOKENS))
        attributes: dict[str, Any]
        if call.kind == "model":
            model = call.name.removeprefix("openai:")
            provider = (
                "openai" if model != call.name else "anthropic" if "claude" in model else "custom"
            )
            name = f"chat {model}"
            attributes = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
            for (column, attribute), before in zip(_TOKENS.items(), counted, strict=True):
                attributes[f"gen_ai.usage.{attribute}"] = getattr(call, column) - before
        else:
            name = f"execute_tool {call.name}"
            attributes = {
                "gen_ai.tool.name": call.name,
                "gen_ai.tool.call.id": call.id,
                "gen_ai.tool.type": "function",
            }
        attributes |= {
            "gen_ai.operation.name": name.partition(" ")[0],
            "agentrt.attempts": call.attempts,
        }
        if self._content:
            attributes |= self._contents(run, call)
        identity = f"call {call.id} {call.digest} {call.attempts}"
        self._send(
            run,
            name,
            identity,
            f"step {call.step}",
            (call.started, call.ended),
            attributes,
            call.error,
        )

    def _contents(self, run: RunRecord, call: CallRecord) -> dict[str, str]:
        request, result = map(self._store.unpacker(run).unpack, (call.request, call.result))
        if call.kind == "tool":
            return {
                "gen_ai.tool.call.arguments": clip(json.dumps(request), 20_000),
                "gen_ai.tool.call.result": clip(json.dumps(result), 20_000),
            }
        return {
            "gen_ai.input.messages": json.dumps([_message(request["messages"][-1])]),
            "gen_ai.output.messages": json.dumps([_message(result["message"])] if result else []),
        }

    def _send(
        self,
        run: RunRecord,
        name: str,
        identity: str,
        parent: str | None,
        times: tuple[float, float],
        attributes: dict[str, Any],
        error: str | None = None,
    ) -> None:
        def context(of: str) -> SpanContext:
            trace, span = (
                sha256(text.encode()).hexdigest() for text in (run.uid, f"{run.uid} {of}")
            )
            return SpanContext(
                int(trace[:32], 16), int(span[:16], 16), False, TraceFlags(TraceFlags.SAMPLED)
            )

        span = ReadableSpan(
            name,
            context(identity),
            context(parent) if parent else None,
            self._resource,
            attributes
            | {"gen_ai.conversation.id": run.thread or run.id}
            | ({"error.type": "_OTHER"} if error else {}),
            kind=SpanKind.CLIENT if name.startswith("chat ") else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, error if self._content else None)
            if error
            else Status(),
            start_time=int(times[0] * 1e9),
            end_time=int(times[1] * 1e9),
            instrumentation_scope=InstrumentationScope("agentrt", __version__),
        )
        self._processor.on_end(span)


def _message(message: dict[str, Any]) -> dict[str, Any]:
    parts = [
        {"type": "tool_call_response", "id": r["id"], "response": r["text"]}
        for r in message["results"]
    ]
    parts += [{"type": "text", "content": message["text"]}] if message["text"] else []
    parts += [{"type": "tool_call", **call} for call in message["calls"]]
    return {"role": message["role"], "parts": parts}
