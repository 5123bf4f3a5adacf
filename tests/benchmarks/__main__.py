"""`make bench`: measures, then rewrites the tables and the chart of docs/performance.md."""

import os
import re
import sys
from pathlib import Path

from tests.benchmarks import alone, beside_peers, serving, streaming, turns, waiting
from tests.benchmarks.chart import chart

DOCS = Path(__file__).parents[2] / "docs"
COLUMNS = {
    "CPU ms a step": lambda f: f"{f['cpu'] * 1000:.2f}",
    "fsyncs a step": lambda f: f"{f['syncs']:.2f}",
    "File / payload": lambda f: f"{f['file']:.2f}",
    "Resume, ms": lambda f: f"{f['resume'] * 1000:.0f}",
    "1,000 runs, steps/s": lambda f: f"{f['rate']:,.0f} ({f['megabytes']:.0f} MB)",
    "8 processes, steps/s": lambda f: (
        f"{f['shared']:,.0f}" + (f" ({f['errors']} failed)" if f["errors"] else "")
    ),
}


def table(rows):
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def cell(show, figures):
    try:
        return show(figures)
    except KeyError:
        return "–"


TURN_COLUMNS = {
    "200 runs at once": lambda f: f"{f['many']['cpu'] * 1000:.1f}",
    "One run of 100 turns": lambda f: f"{f['long']['cpu'] * 1000:.1f}",
    "200 sync runs in a row": lambda f: f"{f['in_a_row']['cpu'] * 1000:.1f}",
    "1,000 runs at once, turns/s": lambda f: (
        f"{f['crowd']['rate']:,.0f} ({f['crowd']['megabytes']:.0f} MB)"
    ),
}


ON = ("agentrt adds", "DBOS adds")
PEERS = ("agentrt", "LangChain", "Pydantic AI on DBOS", "The SDK alone")
KILL_COLUMNS = {
    "Payments made": lambda f: str(f["payments"]),
    "The run": lambda f: {"in_doubt": "Waits for a person", "done": "Ends as done"}[f["ending"]],
}


def turn_targets(agents):
    ours, peers = agents["agentrt"], [agents["LangChain"], agents["Pydantic AI on DBOS"]]
    for title, work in zip(TURN_COLUMNS, ("many", "long", "in_a_row"), strict=False):
        ratio = ours[work]["cpu"] / min(peer[work]["cpu"] for peer in peers)
        yield f"{title}: CPU a turn, over the best peer's", ratio, 0.45, True
    rate = ours["crowd"]["rate"] / max(peer["crowd"].get("rate", 0) for peer in peers)
    yield "1,000 agent runs: turns/s, over the best peer's", rate, 1, False
    yield "1,000 agent runs: peak MB", ours["crowd"]["megabytes"], 400, True
    for title, ours, theirs in zip(TURN_COLUMNS, *map(added(agents).get, ON), strict=False):
        what = f"{title}: CPU that we add to Pydantic AI's turn, over what DBOS adds"
        yield what, ours / theirs, 0.5, True


def added(agents):
    """The seconds of Pydantic AI's own turn in each workload, and what each engine adds."""
    own, *others = (
        [agents[name][work]["cpu"] for work in ("many", "long", "in_a_row")]
        for name in ("Pydantic AI, not durable", "Pydantic AI on agentrt", "Pydantic AI on DBOS")
    )
    more = ([a - b for a, b in zip(one, own, strict=True)] for one in others)
    return {"With no durability": own} | dict(zip(ON, more, strict=True))


def pydantic_tables(agents):
    rows = ((name, *(f"{s * 1000:.1f}" for s in one)) for name, one in added(agents).items())
    killed = {name: one["kill"] for name, one in agents.items() if "kill" in one}
    return {
        "added": table([("CPU ms a turn", *list(TURN_COLUMNS)[:3]), *rows]),
        "kill": compared("", KILL_COLUMNS, killed),
    }


def targets(agents, together, own, worker, stream, served):
    ours, concurrent = together["agentrt"], together["agentrt, async tool"]
    peers = [one for name, one in together.items() if not name.startswith(("agentrt", "Bare"))]
    least_cpu = min(peer["cpu"] for peer in peers)
    start_up, agent, machine = own["start_up"], own["long_agent"], own["long_machine"]
    slowest = max(seconds for name, seconds in start_up.items() if name != "langgraph")
    bytes_growth = agent["bytes_1000"] / agent["bytes_250"]
    # (what, measured, limit, whether the limit is a most)
    rows = [
        *turn_targets(agents),
        ("CPU a step with a sync tool, over the best peer's", ours["cpu"] / least_cpu, 0.75, True),
        ("The same with an async tool", concurrent["cpu"] / least_cpu, 0.75, True),
        ("fsyncs a step, to one decimal", round(ours.get("syncs", float("nan")), 1), 1, True),
        ("File over payload, 1,000 steps", ours["file"], 1.5, True),
        ("File over payload, 10,000 steps", machine["file"], 1.5, True),
        ("CPU a step at step 10,000, over the first hundred", machine["growth"], 1.5, True),
        ("`Agent`: CPU a turn at turn 1,000, over the first hundred", agent["growth"], 1.5, True),
        ("`Agent`: bytes a turn over 1,000 turns, against 250", bytes_growth, 1.05, True),
        ("8 processes: lock errors", ours["errors"], 0, True),
        (
            "Slowest of `--help`, `list` and `inspect`, with 1 or 100,000 runs, over "
            "importing `langgraph.graph`",
            slowest / start_up["langgraph"],
            0.4,
            True,
        ),
        ("Five research tasks, over one", own["parallel_tasks"]["ratio"], 1.2, True),
        ("Input read from the cache, 20 turns across a resume", own["cache"]["share"], 0.8, False),
        ("An idle worker with 100,000 runs waiting: % of a core", 100 * worker["idle"], 2, True),
        ("The same: peak MB", worker["megabytes"], 150, True),
        (
            "From another process's answer to the tool: the slowest of 100, in ms "
            f"(median {worker['median'] * 1000:.0f})",
            1000 * worker["slowest"],
            250,
            True,
        ),
        (
            f"Until 1,000 interrupted runs all move again, over DBOS's ({worker['dbos']:.1f} s)",
            worker["agentrt"] / worker["dbos"],
            1,
            True,
        ),
        (
            "From the provider's first token to the reader's: the slowest of 100, in ms "
            f"(median {stream['median'] * 1000:.1f})",
            1000 * stream["slowest"],
            20,
            True,
        ),
        ("Commits that reading a stream adds to a run", stream["commits"], 0, True),
        (
            "`serve` with 100,000 runs: the slowest of 14 lists and searches, in ms",
            1000 * max(served.values()),
            200,
            True,
        ),
    ]
    for what, value, limit, at_most in rows:
        met = value <= limit if at_most else value >= limit
        yield what, f"{value:.3g}", f"{'≤' if at_most else '≥'} {limit}", "yes" if met else "**no**"


def compared(title, columns, found):
    rows = ((name, *(cell(show, one) for show in columns.values())) for name, one in found.items())
    return table([(title, *columns), *rows])


def main(rounds=3):
    theirs = ("AGENTRT_", "ANTHROPIC_", "OPENAI_", "OTEL_", "LANGSMITH_", "LANGCHAIN_")
    for name in [name for name in os.environ if name.startswith(theirs)]:
        del os.environ[name]
    parts = turns, beside_peers, alone, waiting, streaming, serving
    found = [part.measure(int(rounds)) for part in parts]
    agents, together, own, *_ = found
    print(own, file=sys.stderr)
    tables = {
        "turns": compared("CPU ms a turn", TURN_COLUMNS, {name: agents[name] for name in PEERS}),
        **pydantic_tables(agents),
        "steps": compared("", COLUMNS, together),
        "targets": table([("Target", "Measured", "Limit", "Met"), *targets(*found)]),
    }
    page = DOCS / "performance.md"
    for name, text in tables.items():
        print(text, end="\n\n")
        place = rf"(?s)(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)"
        page.write_text(re.sub(place, f"{text}\n", page.read_text()))
    shown = (
        "Burr, best",
        "LangGraph, default",
        "LangGraph, best",
        "DBOS, best",
        "agentrt",
        "Bare SQLite",
    )
    (DOCS / "images/cost.svg").write_text(chart({name: together[name]["curve"] for name in shown}))


if __name__ == "__main__":
    main(*sys.argv[1:])
