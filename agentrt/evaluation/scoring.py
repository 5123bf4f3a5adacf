"""Scores answers by whether they hold the expected facts, and compares results."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentrt.core.errors import UsageError
from agentrt.core.text import one_line, printable
from agentrt.evaluation.cases import Case
from agentrt.runtime.run import Run
from agentrt.views.wording import for_terminal

_TOTALS = ("accuracy", "supported_citations", "steps", "seconds", "cost_usd")


def holds(answer: str, spelling: str) -> bool:
    """As a whole word or number: 4 is not in 3.4, 14, -4 or 4.2, though 3.35 is in 3.35.0."""
    answer, spelling = (
        " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        for text in (answer, spelling)
    )
    answer, spelling = (re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text) for text in (answer, spelling))
    before = r"(?<![a-z0-9])" if spelling[0].isascii() and spelling[0].isalnum() else ""
    if spelling[0].isdigit():
        before += r"(?<!\d[.,])(?<!(?<![a-z0-9%°)])[-−])(?<!(?<![\w.)])\.)"
    after = (
        r"(?![.,]0*[1-9]|,?\d)"
        if spelling[-1].isdigit()
        else r"(?![a-z])"
        if spelling[-1].isascii()
        else ""
    )
    return bool(re.search(before + re.escape(spelling) + after, answer))


def _score_case(case: Case, run: Run) -> dict[str, Any]:
    # Of a report only the claims count: its title repeats the question, and its sources quote more.
    claims = {citation["claim"]: citation["verdict"] for citation in run.citations}
    answer = "\n".join(claims) if run.result.get("report") else run.output_text
    missing = [
        fact[0] for fact in case.expect if not any(holds(answer, spelling) for spelling in fact)
    ]
    return {
        "question": case.question,
        "run_id": run.id,
        "status": run.status,
        "correct": run.status == "done" and not missing,
        "missing": missing,
        "error": run.error and for_terminal(run.error),
        "claims": len(claims) + len(run.result.get("removed", [])),
        "supported": sum(verdict in ("supported", "quoted") for verdict in claims.values()),
        "steps": run.record.step,
        "seconds": round(run.record.seconds, 3),
        "cost_usd": run.usage["cost_usd"],
    }


def score(
    name: str, cases: list[Case], runs: list[Run], earlier: dict[str, Any] | None
) -> dict[str, Any]:
    rows = list(map(_score_case, cases, runs))
    costs = list({row["run_id"]: row["cost_usd"] for row in rows}.values())
    claims = sum(row["claims"] for row in rows)
    result: dict[str, Any] = {
        "id": name,
        "correct": sum(row["correct"] for row in rows),
        "total": len(rows),
        "accuracy": sum(row["correct"] for row in rows) / len(rows),
        "supported_citations": sum(row["supported"] for row in rows) / claims if claims else None,
        "steps": sum(row["steps"] for row in rows),
        "seconds": round(sum(row["seconds"] for row in rows), 3),
        "cost_usd": None if None in costs else round(sum(costs), 9),
        "cases": rows,
    }
    if earlier:
        was = {row["question"]: row["correct"] for row in earlier["cases"]}
        result["comparison"] = {
            "earlier": {name: earlier[name] for name in _TOTALS},
            "fixed": [
                row["question"]
                for row in rows
                if row["correct"] and was.get(row["question"]) is False
            ],
            "broken": [
                row["question"] for row in rows if not row["correct"] and was.get(row["question"])
            ],
        }
    return result


def load_result(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
        cases = [
            {"question": str(row["question"]), "correct": bool(row["correct"])}
            for row in found["cases"]
        ]
        return {"cases": cases} | {
            name: None if found[name] is None else float(found[name]) for name in _TOTALS
        }
    except (ValueError, LookupError, TypeError, RecursionError):
        raise UsageError(f"{path} is not a result of agentrt eval --json.") from None


def table(result: dict[str, Any]) -> Iterator[str]:
    yield f"{'RESULT':<9}{'CITED':>7}{'STEPS':>7}{'TIME':>9}{'COST':>10}  QUESTION"
    for row in result["cases"]:
        verdict = (
            "right" if row["correct"] else "wrong" if row["status"] == "done" else row["status"]
        )
        cited = f"{row['supported']}/{row['claims']}" if row["claims"] else "-"
        yield printable(
            f"{verdict:<9}{cited:>7}{row['steps']:>7}{row['seconds']:>7.1f} "
            f"s{_dollars(row['cost_usd']):>10}  {one_line(row['question'], 70)}"
        )
        if not row["correct"]:
            why = one_line(row["error"] or f"Missing: {'; '.join(row['missing'])}.", 80)
            yield printable(f"{'':<9}{why} See: agentrt inspect {row['run_id']}")
    yield f"\n{result['correct']} of {result['total']} right: {_totals(result)}"
    if comparison := result.get("comparison"):
        yield f"Earlier: {_totals(comparison['earlier'])}"
        yield from (
            printable(f"{change.title()}: {one_line(q)}")
            for change in ("fixed", "broken")
            for q in comparison[change]
        )


def _totals(result: dict[str, Any]) -> str:
    supported = result["supported_citations"]
    citations = "" if supported is None else f", {supported:.0%} of claims supported"
    return (
        f"accuracy {result['accuracy']:.0%}{citations}, {result['steps']:.0f} steps, "
        f"{result['seconds']:.1f} s, {_dollars(result['cost_usd'])}"
    )


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}"
