"""The file that DeepResearch Bench (Du and others, 2025) scores: an article for each prompt."""

import json
from pathlib import Path
from typing import Any

from agentrt import private
from agentrt.evaluation.cases import Case
from agentrt.runtime.run import Run


def write(path: Path, name: str, cases: list[Case], runs: list[Run]) -> dict[str, Any]:
    """Of the runs that are done. The result lists the others."""
    pairs = list(zip(cases, runs, strict=True))
    lines = [
        json.dumps({"id": case.id, "prompt": case.question, "article": run.result["output"]}) + "\n"
        for case, run in pairs
        if run.status == "done"
    ]
    private.write(path, "".join(lines).encode())
    costs = [run.usage["cost_usd"] for run in {run.id: run for run in runs}.values()]
    return {
        "id": name,
        "written": len(lines),
        "total": len(cases),
        "cost_usd": None if None in costs else round(sum(costs), 9),
        "unfinished": [
            {"id": case.id, "run_id": run.id, "status": run.status}
            for case, run in pairs
            if run.status != "done"
        ],
    }
