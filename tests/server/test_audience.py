"""A caller who is not staff is shown their conversation, and nothing of how it was made."""

import json
from dataclasses import dataclass

import pytest
from fastapi.testclient import TestClient

from agentrt import DONE, Agent, Machine, Runtime, list_runs, tool
from agentrt.core.errors import UsageError
from agentrt.server import Caller, api, console, create_app
from agentrt.testing import ScriptedModel, use
from tests.support import library, served
from tests.support.served import agui, start, stopped

CALLERS = {
    "customer": Caller("ann", may_answer=False),
    "answerer": Caller("ann"),
    "tools": Caller("ann", may_answer=False, sees="tools"),
    "everything": Caller("ann", sees="everything"),
    "staff": Caller("sam", staff=True),
}
OF_TOOLS = {"argument", "result", "exception"}
TO_ANSWER = {"proposal", "preview", "edit"}
INNER = {"instructions", "made", "task", "aside", "state", "child", "halt", "reason", "tag"}
INNER |= {"topic", "prompt", "completion"}


def planted(name):
    return f"planted-{name}-here"


@tool
def look_up(key: str) -> str:
    return planted("result")


@tool
def broken() -> str:
    raise RuntimeError(planted("exception"))


@tool(approval=True, preview=lambda memo: planted("preview"))
def pay(memo: str) -> str:
    return "Paid."


@dataclass(frozen=True)
class Job:
    goal: str
    margin: str = planted("state")


def helper(name, instructions=""):
    return Agent([], instructions, name=name, model=ScriptedModel(lambda _: planted("aside")))


async def working(state, ctx):
    await ctx.model(planted("prompt"))
    await ctx.run(helper("child"), planted("child"))
    if state.goal == "Fail.":
        await ctx.halt(planted("halt"))
    if state.goal == "Wait.":
        await ctx.receive(planted("topic"))
    return DONE, state


def clerk(request):
    if request.messages[-1].results:
        return "Your order is on its way."
    if request.messages[-1].text == "Pay.":
        return use(pay, memo=planted("proposal"))
    return [use(look_up, key=planted("argument")), use(broken), use("inner", task=planted("task"))]


TOOLS = [look_up, broken, pay, helper("inner", lambda: planted("made"))]
AGENTS = [
    Agent(TOOLS, planted("instructions"), name="clerk", model=ScriptedModel(clerk)),
    Agent(TOOLS, lambda: planted("made"), name="made", model=ScriptedModel(clerk)),
    Machine(
        Job, {working: [DONE]}, name="job", model=ScriptedModel(lambda _: planted("completion"))
    ),
]


@pytest.fixture
def of(provider, docs):
    def identify(request):
        return CALLERS[request.headers["name"]]

    with served.mounted(provider, also=AGENTS, identify=identify, docs=docs) as url:
        yield lambda name: served.client(url, name=name, origin=url.rpartition("/")[0])


def plant(of):
    """Leave Ann with runs that are done, failed, waiting and answered, and give them."""
    ann, staff = of("customer"), of("staff")
    begun = [("Hi.", "clerk"), ("Hi.", "made"), (library.QUESTION, "research"), ("Pay.", "clerk")]
    for goal, agent in [*begun, ("Go.", "job"), ("Fail.", "job"), ("Wait.", "job")]:
        stopped(ann, start(ann, goal, agent))
    for said in (
        {"verdict": "deny", "reason": planted("reason")},
        {"verdict": "approve", "arguments": {"memo": planted("edit")}},
    ):
        run = stopped(staff, start(ann, "Pay.", "clerk"))
        body = {"waiting": run["waiting"][0]["id"], **said}
        assert staff.post(f"/api/runs/{run['run_id']}/answers", json=body).is_success
        stopped(ann, run["run_id"])
    tags = {"risk": planted("tag")}
    stopped(staff, start(staff, "Hi.", "clerk", thread=run["run_id"], tags=tags))
    return [one for run in list_runs() for one in (run, *run.children)]


def walk(http, runs):
    """Give all that every route says about these runs."""
    seen = []
    queries = {
        "events": [{}, {"tasks": True}],
        "report": [{"format": "md"}, {"format": "html", "notes": False}],
    }
    for route in (*api.router.routes, *console.router.routes):
        if route.methods != {"GET"}:
            continue
        for path in {route.path.format(run_id=run.id, number=1) for run in runs}:
            for query in queries.get(path.rpartition("/")[2], [{}]):
                response = http.get(path, params=query)
                assert response.status_code < 500, path
                seen.append(response.text)
    for run in runs:
        # A stream waits for staff to answer, unless it is refused after its snapshot.
        asks = any(one.needs_person for one in run.waiting)
        for card in http.get(f"/api/runs/{run.id}").json().get("waiting", [{}]) or [{}]:
            entry = {"interruptId": f"{run.id}/{card.get('id')}", "status": "resolved"}
            resume = [entry | {"payload": {"approved": True, "editedArgs": {"no": 1}}}] * asks
            seen.append(json.dumps(agui(http, run.id, agent="clerk", resume=resume)))
    return "\n".join(seen)


def found_in(text):
    return {name for name in OF_TOOLS | TO_ANSWER | INNER if planted(name) in text}


def test_no_route_shows_a_caller_more_than_is_theirs(of):
    runs = plant(of)
    everything = OF_TOOLS | TO_ANSWER | INNER
    for name, allowed in {
        "customer": set(),
        "answerer": TO_ANSWER,
        "tools": OF_TOOLS | {"proposal", "edit", "reason", "child", "aside"},
        "everything": everything,
        "staff": everything,
    }.items():
        text = walk(of(name), runs)
        assert found_in(text) == allowed, name
        assert "Your order is on its way." in text
        assert "first lit in 1871" in text
        assert ("Traceback" in text) == (allowed == everything), name


def test_nor_does_the_reply_to_anything_that_they_do(of):
    runs, ann, seen = plant(of), of("customer"), []
    acts = [r for r in (*api.router.routes, *console.router.routes) if r.methods == {"POST"}]
    for route in sorted(acts, key=lambda route: route.name == "cancel"):
        for run in runs:
            waiting = ann.get(f"/api/runs/{run.id}").json().get("waiting") or [{"id": "none"}]
            again = {"agent": run.record.agent, "goal": run.goal, "thread": run.id}
            answer = {"waiting": waiting[0]["id"], "verdict": "approve"}
            bodies = {"runs": again, "answers": answer, "messages": {"message": "Hi."}}
            last = route.path.rpartition("/")[2]
            sent = {"json": bodies.get(last, {})}
            if not route.path.startswith("/api"):
                form = {"threads": again, "resume": {}}.get(last, answer | {"text": "Hi."})
                sent = {"data": form | {"key": run.record.uid}}
            seen.append(ann.post(route.path.format(run_id=run.id), **sent).text)
    assert '"status": "cancelled"' in "".join(seen)
    assert found_in("".join(seen)) == set()


@pytest.mark.parametrize(("agent", "goal"), [("made", "Hi."), ("job", "Go."), ("job", "Fail.")])
def test_nor_does_a_reply_as_it_is_streamed(of, agent, goal):
    ann, staff = (
        json.dumps(agui(of(n), n, ("1", goal), agent=agent)) for n in ("customer", "staff")
    )
    assert found_in(ann) == set() != found_in(staff)


def test_a_models_thinking_is_not_streamed(of, provider):
    provider.script = served.script
    kinds = {
        name: {event["type"] for _, event in served.events(of(name), run)}
        for run in [start(of("customer"), "Hi.")]
        for name in ("customer", "staff")
    }
    assert kinds["staff"] - kinds["customer"] == {"thinking"}


def test_a_search_does_not_confirm_a_tag_that_is_not_shown(of):
    first = start(of("customer"), "Hi.", "clerk")
    start(of("staff"), "Hi.", "clerk", thread=first, tags={"risk": "high"})
    found = [of(name).get("/api/runs?tag=risk=high").json()["runs"] for name in CALLERS]
    assert list(map(len, found)) == [0, 0, 0, 1, 1]


def test_a_route_is_closed_to_them_until_it_is_opened():
    app = create_app(Runtime([]), identify=lambda request: CALLERS[request.headers["name"]])
    app.get("/new")(lambda: "News.")
    statuses = [TestClient(app).get("/new", headers={"name": n}).status_code for n in CALLERS]
    assert statuses == [404, 404, 404, 200, 200]
    with pytest.raises(UsageError, match="`sees=` is one of"):
        Caller("ann", sees="all")
