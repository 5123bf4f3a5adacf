"""One caller cannot read, answer or join another's run or thread, by any route."""

import re

import pytest

from agentrt import DONE, Agent, Machine, list_runs, open_run
from agentrt.server import Caller, Limits, api, console
from agentrt.testing import ScriptedModel
from tests.support import library, served, shop
from tests.support.machines import Box
from tests.support.served import REFUND, agui, start, stopped

SECRET = "Ann's own words"
CALLERS = {
    "ann": Caller("ann", tags={"shop": "north"}),
    "bo": "bo",
    "persian": "علی\u200cرضا",
    "odd": "a\nb",
    "customer": Caller("customer", may_answer=False),
    "staff": Caller("sam", staff=True),
}


@pytest.fixture
def of(provider, docs, database):
    def identify(request):
        return CALLERS.get(request.cookies.get("session"))

    with served.mounted(
        provider, identify=identify, docs=docs, limits=Limits(runs_of_caller=3)
    ) as url:
        yield lambda name: served.client(
            url, cookie=f"session={name}", origin=url.rpartition("/")[0]
        )


def test_no_route_of_a_run_answers_another_caller(of):
    ann, bo = of("ann"), of("bo")
    asking = stopped(ann, start(ann, REFUND, id="m1"))
    report = stopped(ann, start(ann, library.QUESTION, "research"))
    before = [run.record for run in list_runs()]
    fields = {"waiting": asking["waiting"][0]["id"], "verdict": "approve", "text": "", "key": "k"}
    bodies = {
        "answers": {"waiting": fields["waiting"], "verdict": "approve"},
        "messages": {"message": 1},
    }
    routes = [r for r in (*api.router.routes, *console.router.routes) if "{run_id}" in r.path]
    assert len(routes) == 16
    for route in routes:
        (method,) = route.methods
        is_api, last = route.path.startswith("/api"), route.path.rpartition("/")[2]
        sent = {"json": bodies.get(last, {})} if is_api else {"data": fields}
        refusals = set()
        for run_id in (asking["run_id"], report["run_id"], "m1", "last", "never-there"):
            path = route.path.format(run_id=run_id, number=1)
            response = bo.request(method, path, **sent if method == "POST" else {})
            assert response.status_code == 404, path
            refusals.add(response.text.replace(f"{run_id}&#39;", "").replace(f"{run_id}'", ""))
            assert of("nobody").request(method, path).status_code == 401
        assert len(refusals) == 1, route.path
    assert [run.record for run in list_runs()] == before


def test_no_list_shows_anothers_run(of):
    ann, bo = of("ann"), of("bo")
    run = stopped(ann, start(ann, SECRET, thread="chat"))
    stopped(ann, start(ann, REFUND))
    queries = [{}, {"search": "own"}, {"tag": "user=ann"}, {"tag": "shop=north"}]
    queries += [{"thread": name} for name in ("chat", "last", run["thread"], run["run_id"])]
    for query in queries:
        assert bo.get("/api/runs", params=query).json()["runs"] == []
        assert not re.search("own words|refund", bo.get("/", params=query).text)
    assert bo.get("/api/runs?needs_person=true").json()["runs"] == []
    assert len(ann.get("/api/runs?thread=chat").json()["runs"]) == 1
    assert len(of("staff").get("/api/runs").json()["runs"]) == 2


def test_anothers_thread_or_id_is_neither_joined_nor_taken(of):
    ann, bo = of("ann"), of("bo")
    run = stopped(ann, start(ann, SECRET, id="m1", thread="chat"))
    unnamed = stopped(ann, start(ann, SECRET))
    for n, name in enumerate(
        ["chat", "last", "m1", run["thread"], run["run_id"], unnamed["run_id"]]
    ):
        assert SECRET not in stopped(bo, start(bo, "Hi.", thread=name))["output"]
        assert SECRET not in str(agui(bo, name, (f"a{n}", "Hi.")))
        form = {"agent": "support", "goal": "Hi.", "thread": name, "key": f"k{n}"}
        assert bo.post("/threads", data=form).status_code == 200
        assert SECRET not in stopped(bo, f"k{n}")["output"]
    for name in ("m1", run["run_id"]):
        assert stopped(bo, start(bo, "Mine.", id=name))["output"] == "You said: Mine."
    for name in ("chat", "m1", run["thread"]):
        assert stopped(ann, start(ann, "On.", thread=name))["output"].startswith(
            f"You said: {SECRET} On."
        )
    assert stopped(ann, "m1")["output"] == f"You said: {SECRET}"


def test_anothers_interrupt_is_not_resumed(of):
    (asked,) = agui(of("ann"), "t", ("1", REFUND))[-1]["outcome"]["interrupts"]
    resume = [{"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}]
    for thread in ("t", list_runs()[0].thread, list_runs()[0].id):
        assert agui(of("bo"), thread, ("1", REFUND), resume=resume)[-1]["type"] == "RUN_ERROR"
    assert shop.ledger() == []


def test_a_caller_chooses_no_tags_and_makes_up_no_event(of):
    ann = of("ann")
    for tags in ({"user": "bo"}, {"shop": "south"}):
        assert (
            ann.post("/api/runs", json={"agent": "support", "goal": "x", "tags": tags}).status_code
            == 403
        )
    run = stopped(ann, start(ann, "Go.", "greeter", id="r"))
    assert run["tags"] == {"user": "ann", "shop": "north"}
    assert ann.post("/api/runs/r/messages", json={"message": 1, "topic": "paid"}).status_code == 403


def test_a_customers_approval_is_for_staff_who_do_not_take_the_thread_over(of):
    customer, staff = of("customer"), of("staff")
    run = stopped(staff, start(customer, REFUND))
    path, body = (
        f"/api/runs/{run['run_id']}/answers",
        {"waiting": run["waiting"][0]["id"], "verdict": "approve"},
    )
    assert customer.post(path, json=body).status_code == 403
    assert customer.post(f"/runs/{run['run_id']}/answer", data=body).status_code == 403
    assert "Someone else has to answer" in customer.get(f"/runs/{run['run_id']}").text
    assert staff.post(path, json=body).json()["answers"][0]["by"] == "sam"
    assert open_run(start(staff, "Sorry.", thread=run["run_id"])).tags == {"user": "customer"}


def test_another_site_cannot_use_the_cookie(of):
    ann, form = of("ann"), {"agent": "support", "goal": "Hi.", "key": "k"}
    assert (
        ann.post("/threads", data=form, headers={"origin": "https://evil.test"}).status_code == 403
    )
    del ann.headers["origin"]
    assert ann.post("/threads", data=form).status_code == 403
    assert list_runs() == []


def test_one_caller_cannot_fill_the_queue(of):
    ann = of("ann")
    stopped(ann, start(ann, REFUND, thread="t"))
    body = {"agent": "support", "goal": "Hi.", "thread": "t"}
    assert [ann.post("/api/runs", json=body).status_code for _ in range(4)] == [202, 202, 202, 429]
    assert of("bo").post("/api/runs", json=body).status_code == 202


def test_a_resume_needs_room_as_a_start_does(of):
    ann = of("ann")
    parked = stopped(ann, start(ann, "Hi.", token_budget=1))
    for goal in (REFUND, "Hi.", "Hi.", "Hi."):
        stopped(ann, start(ann, goal, thread="t"))
    response = ann.post(f"/api/runs/{parked['run_id']}/resume", json={"token_budget": 9000})
    assert response.status_code == 429


def test_staffs_tags_do_not_pass_to_a_callers_next_turn_and_a_thread_keeps_its_user(of):
    ann, staff = of("ann"), of("staff")
    first = stopped(ann, start(ann, SECRET, thread="t"))["run_id"]
    stopped(staff, start(staff, "Hi.", thread=first, tags={"role": "admin"}))
    assert open_run(start(ann, "On.", thread="t")).tags == {"user": "ann", "shop": "north"}
    body = {"agent": "support", "goal": "Hi.", "thread": first, "tags": {"user": "bo"}}
    assert staff.post("/api/runs", json=body).status_code == 403


def test_a_customer_cannot_cancel_a_doubt_away_and_is_not_asked_to_answer(of):
    customer = of("customer")
    doubt = stopped(customer, start(customer, served.calling(["lost", {}])))["run_id"]
    for prefix in ("/api", ""):
        assert customer.post(f"{prefix}/runs/{doubt}/cancel").status_code == 403
    assert "Needs you" in of("staff").get("/").text
    assert "Needs you" not in customer.get("/").text
    approval = stopped(customer, start(customer, REFUND))["run_id"]
    assert customer.post(f"/api/runs/{approval}/cancel").json()["status"] == "cancelled"


def test_a_name_in_any_script_is_a_callers(of):
    persian = of("persian")
    assert stopped(persian, start(persian, "Hi."))["tags"] == {"user": CALLERS["persian"]}
    assert of("odd").get("/api/runs").status_code == 403


def test_findings_are_recalled_only_for_their_user_and_a_review_cannot_be_turned_off(
    provider, docs
):
    def recalled(name):
        http = served.client(url, name=name)
        body = {"agent": "research", "goal": library.QUESTION}
        assert http.post("/api/runs", json=body | {"review_plan": False}).status_code == 403
        run = open_run(stopped(http, start(http, **body))["run_id"])
        assert run.approve().wait_sync(60).status == "done"
        return run.values.unpack(next(c for c in run.calls if c.name == "recall_findings").result)

    settings = {"docs": docs, "recall": True, "review_plan": True}
    with served.mounted(provider, identify=lambda r: r.headers["name"], **settings) as url:
        assert [bool(recalled(name)) for name in ("ann", "bo", "ann")] == [False, False, True]


def test_a_typed_password_is_on_no_page_and_its_call_can_be_approved_there(of):
    ann, address = of("ann"), "postgres://bob:Tr0ub4dor&3xyz!@db.test/shop"
    run = stopped(ann, start(ann, served.calling(["refund", {"order": address, "amount": 1}])))
    for page in ("runs", "threads"):
        shown = ann.get(f"/{page}/{run['run_id']}").text
        assert "Tr0ub4dor" not in shown
    typed = re.search(r'name="argument:order"[^>]*>\n([^<]*)', shown)[1]
    form = {"waiting": run["waiting"][0]["id"], "verdict": "approve", "argument:order": typed}
    assert ann.post(f"/runs/{run['run_id']}/answer", data=form).status_code == 200
    assert stopped(ann, run["run_id"])["status"] == "done"
    assert shop.ledger() == [f"refund {address} 1"]


def test_a_childs_question_takes_the_same_answer_again_and_it_has_no_conversation(provider):
    async def delegating(state, ctx):
        return DONE, Box(state.goal, await ctx.run(served.greeter, "Go."))

    parent = Machine(Box, {delegating: [DONE]})
    with served.mounted(provider, also=[parent], identify=lambda request: "ann") as url:
        ann = served.client(url)
        run = stopped(ann, start(ann, "Go.", "Box"))
        body = {"waiting": run["waiting"][0]["id"], "verdict": "result", "result": {"n": "é"}}
        for _ in range(2):
            assert ann.post(f"/api/runs/{run['run_id']}/answers", json=body).status_code == 200
            stopped(ann, run["run_id"])
        (child,) = open_run(run["run_id"]).children
        for path in ("threads", "runs", "api/runs"):
            assert ann.get(f"/{path}/{child.id}").status_code == 404


def test_a_start_that_is_sent_again_keeps_a_raised_ceiling(http):
    stopped(http, start(http, REFUND, id="r"))
    http.post("/api/runs/r/resume", json={"budget": 2})
    stopped(http, "r")
    start(http, REFUND, id="r")
    assert open_run("r").settings.budget == 2


def test_a_callers_token_budget_does_not_stand_in_for_a_price(provider):
    class Unpriced(ScriptedModel):
        hosted = True

        def price(self, usage):
            return None

    agent = Agent(name="unpriced", model=Unpriced(["Hi."]))
    for own, allowed in (({}, False), ({"token_budget": 90_000}, True)):
        with served.mounted(provider, also=[agent], identify=lambda request: "ann", **own) as url:
            asked = {"agent": "unpriced", "goal": "Hi.", "token_budget": 50_000}
            response = served.client(url).post("/api/runs", json=asked)
        assert ("price of" not in response.text, response.is_success) == (allowed, allowed)
