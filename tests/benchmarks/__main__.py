"""`make bench`: measures, then rewrites the tables and the chart of docs/performance.md."""

import os
import re
import sys
from pathlib import Path

from tests.benchmarks import alone, beside_peers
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


def targets(together, own):
    ours, concurrent = together["agentrt"], together["agentrt, async tool"]
    peers = [
        figures
        for name, figures in together.items()
        if name.startswith(("LangGraph", "DBOS", "Burr"))
    ]
    least_cpu = min(peer["cpu"] for peer in peers)
    start_up, agent = own["start_up"], own["long_agent"]
    slowest = max(seconds for name, seconds in start_up.items() if name != "langgraph")
    # (what, measured, limit, whether the limit is a most)
    rows = [
        ("CPU a step with a sync tool, over the best peer's", ours["cpu"] / least_cpu, 0.5, True),
        ("The same with an async tool", concurrent["cpu"] / least_cpu, 0.5, True),
        ("fsyncs a step, to one decimal", round(ours.get("syncs", float("nan")), 1), 1, True),
        ("File over payload, 1,000 steps", ours["file"], 1.5, True),
        ("File over payload, 10,000 steps", own["long_machine"]["file"], 1.5, True),
        (
            "CPU a step at step 10,000, over the first hundred",
            own["long_machine"]["growth"],
            1.5,
            True,
        ),
        ("`Agent`: CPU a turn at turn 1,000, over the first hundred", agent["growth"], 1.5, True),
        (
            "`Agent`: bytes a turn over 1,000 turns, against 250",
            agent["bytes_1000"] / agent["bytes_250"],
            1.05,
            True,
        ),
        (
            "Resume, over LangGraph's best",
            ours["resume"] / together["LangGraph, best"]["resume"],
            0.5,
            True,
        ),
        (
            "1,000 runs: steps/s, over the best peer's",
            concurrent["rate"] / max(peer.get("rate", 0) for peer in peers),
            5,
            False,
        ),
        ("1,000 runs: peak MB", concurrent["megabytes"], 300, True),
        (
            "8 processes: steps/s, over the best peer's",
            ours["shared"] / max(peer["shared"] for peer in peers),
            3,
            False,
        ),
        ("8 processes: lock errors", ours["errors"], 0, True),
        (
            "Slowest of `--help`, `list` and `inspect`, with 1 or 100,000 runs, over "
            "importing `langgraph.graph`",
            slowest / start_up["langgraph"],
            0.4,
            True,
        ),
        ("Five research tasks, over one", own["parallel_tasks"]["ratio"], 1.2, True),
        (
            "Share of input read from the cache, 20 turns across a resume",
            own["cache"]["share"],
            0.8,
            False,
        ),
    ]
    for what, value, limit, at_most in rows:
        met = value <= limit if at_most else value >= limit
        yield what, f"{value:.3g}", f"{'≤' if at_most else '≥'} {limit}", "yes" if met else "**no**"


def main(rounds=3):
    for name in [
        name
        for name in os.environ
        if name.startswith(("AGENTRT_", "OTEL_", "LANGSMITH_", "LANGCHAIN_"))
    ]:
        del os.environ[name]
    together, own = beside_peers.measure(int(rounds)), alone.measure(int(rounds))
    print(own, file=sys.stderr)
    compared = [
        (name, *(cell(show, figures) for show in COLUMNS.values()))
        for name, figures in together.items()
    ]
    tables = (
        table([("", *COLUMNS), *compared])
        + "\n\n"
        + table([("Target", "Measured", "Limit", "Met"), *targets(together, own)])
    )
    print(tables)
    page = DOCS / "performance.md"
    page.write_text(
        re.sub(
            r"(?s)(<!-- bench -->\n).*(\n<!-- /bench -->)",
            lambda m: m[1] + tables + m[2],
            page.read_text(),
        )
    )
    shown = (
        "Burr, best",
        "LangGraph, default",
        "LangGraph, best",
        "DBOS, best",
        "agentrt",
        "Bare SQLite",
    )
    (DOCS / "images/cost.svg").write_text(chart({name: together[name]["curve"] for name in shown}))


main(*sys.argv[1:])
