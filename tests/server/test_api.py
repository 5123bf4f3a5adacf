import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docx
import pytest
from PIL import Image

from agentrt import Runtime, list_runs, open_run
from agentrt.core.errors import UsageError
from agentrt.server import Limits, create_app
from tests.support import library, served, shop
from tests.support.processes import cli, until
from tests.support.served import REFUND, TOKEN, Server, calling, events, start, stopped


def answer(http, run, verdict, **more):
    body = {"waiting": run["waiting"][0]["id"], "verdict": verdict, **more}
    return http.post(f"/api/runs/{run['run_id']}/answers", json=body)


def test_a_start_is_safe_to_retry_even_all_at_once(http, provider):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: start(http, "Hi.", id="m1"), range(8))) == {"m1"}
    assert stopped(http, "m1")["output"] == "You said: Hi."
    assert start(http, "Hi.", id="m1") == "m1"
    assert len(provider.requests) == 1
    other = http.post("/api/runs", json={"agent": "support", "goal": "Bye.", "id": "m1"})
    assert "another goal" in other.json()["error"]
    assert stopped(http, start(http, "More.", thread="m1"))["output"] == "You said: Hi. More."


def test_a_stream_goes_on_from_any_id_and_ends_an_event_source(http):
    whole = events(http, start(http, calling(["email", {"to": "a"}]), id="r"))
    assert [event["type"] for _, event in whole][-2:] == ["message", "end"]
    whole = events(http, "r")
    for at, (cursor, _) in enumerate(whole[:-1], 1):
        assert events(http, "r", headers={"Last-Event-ID": cursor}) == whole[at:]
    assert (
        http.get("/api/runs/r/events", headers={"Last-Event-ID": whole[-1][0]}).status_code == 204
    )
    assert http.get("/api/runs/r/events?after=x").status_code == 400


def test_a_client_that_goes_away_does_not_stop_its_run(http):
    Path("hold-a").touch()
    start(http, calling(["email", {"to": "a"}]), id="r")
    with http.stream("GET", "/api/runs/r/events") as response:
        assert next(event for _, event in served.sse(response) if event["type"] == "call")
    Path("hold-a").unlink()
    until(lambda: open_run("r").output == "did email a")


def test_an_answer_moves_the_run_names_its_author_and_is_safe_to_retry(http):
    run = stopped(http, start(http, REFUND, id="r"))
    assert answer(http, run, "approve", arguments={"amount": "much"}).status_code == 400
    assert answer(http, run, "deny", arguments={"amount": 1}).status_code == 400
    for _ in range(2):
        assert answer(http, run, "approve", arguments={"amount": 20}).status_code == 200
        assert stopped(http, "r")["status"] == "done"
    late = answer(http, run, "deny", reason="No.")
    assert (late.status_code, "Approved by the token's holder" in late.text) == (409, True)
    assert shop.ledger() == ["refund 7 20"]
    assert http.get("/api/runs/r").json()["answers"][0]["by"] == "the token's holder"
    assert "Approved by the token's holder" in cli("inspect", "r").stdout


def test_a_retry_that_is_sent_twice_runs_a_call_in_doubt_once_more(http):
    first = stopped(http, start(http, calling(["lost", {}]), id="r"))
    assert answer(http, first, "retry").status_code == 200
    second = stopped(http, "r")
    assert answer(http, first, "retry").status_code == 200
    assert stopped(http, "r")["waiting"] == second["waiting"]
    assert answer(http, second, "result", result="Found.").status_code == 200
    assert (stopped(http, "r")["output"], shop.ledger()) == ("Found.", ["lost", "lost"])


def test_send_and_cancel(http):
    answer(http, stopped(http, start(http, "Go.", "greeter", id="r")), "result", result="payer")
    for _ in range(2):
        sent = http.post("/api/runs/r/messages", json={"message": 39, "topic": "paid", "key": "k"})
        assert sent.status_code == 200
    assert stopped(http, "r")["output"] == "Hello payer39."
    stopped(http, start(http, REFUND, id="c"))
    assert http.post("/api/runs/c/cancel").json()["status"] == "cancelled"


def test_a_ceiling_can_be_raised_but_not_past_the_servers(http):
    assert (
        stopped(http, start(http, "Hi.", id="r", budget=0.0001))["waiting"][0]["reason"] == "budget"
    )
    for body in ({"budget": 2.01}, {"token_budget": 10**9}):
        assert http.post("/api/runs/r/resume", json=body).status_code == 403
        assert (
            http.post("/api/runs", json={"agent": "support", "goal": "x"} | body).status_code == 403
        )
    assert http.post("/api/runs/r/resume", json={"budget": 2}).status_code == 200
    assert stopped(http, "r")["status"] == "done"
    assert open_run(start(http, "Hi.")).settings.budget == 1


@pytest.mark.parametrize(
    "more",
    [
        {"agent": "assistant"},
        {"agent": f"{served.__file__}:helper"},
        {"docs": ["."]},
        {"workspace": "."},
        {"check": "touch x"},
        {"base_url": "http://127.0.0.1:1"},
        {"model": "claude-opus-5-6"},
        {"files": ["ledger"]},
        {"runs_dir": "other"},
        {"id": "../x"},
    ],
    ids=str,
)
def test_a_request_names_no_code_place_or_model(provider, more):
    with served.mounted(provider, token=TOKEN) as url, served.client(url) as http:
        body = {"agent": "research", "goal": "Hi."} | more
        assert http.post("/api/runs", json=body, auth=_bearer).is_client_error
    assert list_runs() == []


def _bearer(request):
    request.headers["authorization"] = f"Bearer {TOKEN}"
    return request


def test_listing_by_page_and_filter(http):
    for n in range(5):
        stopped(
            http,
            start(http, REFUND if n == 3 else f"Straße {n}", id=f"r{n}", tags={"n": str(n % 2)}),
        )

    def ids(**query):
        found = http.get("/api/runs", params=query).json()
        return [run["run_id"][1] for run in found["runs"]], found["next"]

    first, following = ids(limit=3)
    assert (first, ids(limit=3, before=following)) == (["4", "3", "2"], (["1", "0"], None))
    assert ids(search="STRAßE 1")[0] == ["1"]
    assert ids(needs_person=True)[0] == ids(status="waiting")[0] == ["3"]
    assert ids(tag="n=1")[0] == ["3", "1"]


def test_a_file_is_uploaded_and_a_report_is_fetched(http, provider):
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    form = {"agent": "support", "goal": "See.", "id": "f"}
    refused = http.post("/api/uploads", data=form, files={"files": ("a.png", b"text")})
    assert "a.png is not a PNG" in refused.json()["error"]
    http.post("/api/uploads", data=form, files={"files": ("../a.png", picture.getvalue())})
    assert stopped(http, "f")["status"] == "done"
    assert open_run("f").state(0)["files"][0]["name"] == "a.png"
    assert provider.bodies[-1]["messages"][0]["content"][0]["type"] == "image"
    assert http.get("/api/runs/f/report").status_code == 400
    report = stopped(http, start(http, library.QUESTION, "research", id="r", depth="quick"))
    assert http.get("/api/runs/r/report").text == report["output"]
    word = docx.Document(io.BytesIO(http.get("/api/runs/r/report?format=docx").content))
    assert word.paragraphs[0].text == "Two lighthouses"


def test_every_route_needs_the_token_and_other_origins_must_be_named(provider):
    options = {"token": TOKEN, "origins": ["https://app.example.org/"]}
    with served.mounted(provider, **options) as url, served.client(url) as http:
        for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": TOKEN}):
            for path in ("/api/runs", "/api/openapi.json", "/agui/support"):
                assert http.get(path, headers=headers).status_code == 401
        for path in ("/", "/ask", f"/{TOKEN}/"):
            assert http.get(path).status_code == 403
        for origin in ("https://evil.test", "null", "https://app.example.org.evil.test"):
            assert (
                http.get("/api/runs", headers={"origin": origin}, auth=_bearer).status_code == 403
            )
        named = {"origin": "https://app.example.org"}
        allowed = http.get("/api/runs", headers=named, auth=_bearer)
        assert allowed.headers["access-control-allow-origin"] == named["origin"]
        asking = {
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        assert http.options("/agui/support", headers=named | asking).status_code == 200


def test_each_limit_refuses(provider):
    limits = Limits(body=2000, upload=3000, queued_runs=2, queued_in_thread=2, streams=1)
    with (
        served.mounted(provider, max_runs=1, token=TOKEN, limits=limits) as url,
        served.client(url, authorization=f"Bearer {TOKEN}") as http,
    ):

        def status(goal, **more):
            return http.post(
                "/api/runs", json={"agent": "support", "goal": goal, **more}
            ).status_code

        assert status("x" * 2000) == 413
        json_type = {"content-type": "application/json"}
        assert (
            http.post("/api/runs", content=iter([b" " * 999] * 3), headers=json_type).status_code
            == 413
        )
        assert http.post("/api/uploads", files={"files": b"x" * 3000}).status_code == 413
        stopped(http, start(http, REFUND, thread="t"))
        for _ in range(2):
            stopped(http, start(http, "Hi.", thread="t"))
        assert status("Hi.", thread="t") == 429
        Path("hold-a").touch()
        start(http, calling(["email", {"to": "a"}]), id="busy")
        until(shop.ledger)
        assert [status("Hi.", id=name) for name in "abca"] == [202, 202, 429, 202]
        with http.stream("GET", "/api/runs/busy/events"):
            refused = http.get("/api/runs/a/events")
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
        Path("hold-a").unlink()
        until(lambda: http.get("/api/runs/b/events").status_code == 200)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "must know its callers"),
        ({"token": TOKEN, "origins": ["*"]}, "An origin is like"),
        ({"token": TOKEN, "depth": "deep"}, "no effect"),
        ({"token": TOKEN, "max_budget": 1}, "below"),
    ],
)
def test_a_server_that_could_not_work_is_not_made(options, message):
    with pytest.raises(UsageError, match=message):
        create_app(Runtime([served.support]), **options)


def test_the_command_drains_on_sigterm_with_a_stream_open(provider):
    Path("hold-a").touch()
    with Server(provider) as server:
        start(server.http, calling(["email", {"to": "a"}]), id="r")
        with server.http.stream("GET", "/api/runs/r/events"):
            until(shop.ledger)
            server.process.send_signal(signal.SIGTERM)
            Path("hold-a").unlink()
            assert server.process.wait(30) == 0
        assert stopped(server.start().http, "r")["output"] == "did email a"
    assert shop.ledger() == ["email a"]
    weak = os.environ | {"AGENTRT_TOKEN": "short"}
    assert "16 characters" in cli("serve", "--host", "0.0.0.0", env=weak, status=2).stderr


def test_schemathesis_finds_no_server_error(provider, docs, database):
    with Server(provider, "--docs", docs) as server:
        for name, goal in (("done", "Hi."), ("asks", REFUND)):
            stopped(server.http, start(server.http, goal, id=name))
        # Made-up names would only ever be refused, so real ones are mixed in.
        Path("schemathesis.toml").write_text(
            '[dictionaries.runs]\nvalues = ["done", "asks"]\n'
            '[dictionaries.agents]\nvalues = ["support", "greeter"]\n'
            "[parameters]\n"
            '"path.run_id" = { dictionary = "runs", probability = 0.8 }\n'
            '"body.agent" = { dictionary = "agents", probability = 0.8 }\n'
        )
        command = [Path(sys.executable).with_name("schemathesis"), "run"]
        command += [f"{server.url}/api/openapi.json", "-H", f"Authorization: Bearer {TOKEN}"]
        command += ["--checks", "not_a_server_error,response_schema_conformance,ignored_auth"]
        command += ["--seed", "1", "--max-examples", "25", "--phases", "coverage,fuzzing"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=500)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr
        assert len(list_runs()) > 2
