import os
from collections import Counter
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentrt.testing import use
from tests.support import shop
from tests.support.machines import SHOP
from tests.support.processes import cli, cli_json, kill, spawn, until


@pytest.fixture
def spans(site, monkeypatch):
    received = []

    def collect(request):
        for resource in ExportTraceServiceRequest.FromString(request.body()).resource_spans:
            received.extend(span for scope in resource.scope_spans for span in scope.spans)
        request.send()

    site.pages["/v1/traces"] = collect
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", site.url)
    return received


def test_a_resume_continues_the_trace_and_counts_nothing_twice(spans, provider):
    provider.script = [use("charge"), "The private answer."]
    Path("hold-charge").touch()
    process = spawn(
        "start",
        "A private goal",
        "--agent",
        f"{SHOP}:clerk",
        "--base-url",
        provider.url,
        "--model",
        "claude-haiku-5-5",
    )
    until(lambda: spans and shop.ledger())
    kill(process)
    Path("hold-charge").unlink()
    usage = cli_json("resume", "last")["usage"]
    assert Counter(span.name for span in spans) == {
        "chat claude-haiku-5-5": 2,
        "execute_tool charge": 1,
        "phase turn": 2,
        "invoke_agent agent": 1,
    }
    assert len({span.trace_id for span in spans}) == 1
    assert {span.parent_span_id for span in spans} - {span.span_id for span in spans} == {b""}
    counted = sum(
        a.value.int_value
        for span in spans
        for a in span.attributes
        if a.key == "gen_ai.usage.input_tokens"
    )
    assert counted == usage["input_tokens"] and "private" not in str(spans)


def test_content_is_sent_only_on_request(spans):
    cli(
        "start",
        "A private goal",
        "--agent",
        f"{SHOP}:mailer",
        env=os.environ | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"},
    )
    assert "A private goal" in str(spans) and "did email a" in str(spans)
