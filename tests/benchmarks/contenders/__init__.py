"""The same work on each runtime: a loop whose every step calls `work()` and appends the result.

Each module has `run(path, config, name, steps, work)`, which also resumes a run of that name, and
`many(path, config, runs, steps, work)`, which drives runs at once with an async `work`.
"""

CONFIGS = {
    "agentrt": ("ours", "def"),
    "agentrt, async tool": ("ours", "async"),
    "LangGraph, default": ("with_langgraph", "default"),
    "LangGraph, best": ("with_langgraph", "best"),
    "DBOS, default": ("with_dbos", "default"),
    "DBOS, best": ("with_dbos", "best"),
    "Burr, default": ("with_burr", "default"),
    "Burr, best": ("with_burr", "best"),
    "Bare SQLite": ("bare", ""),
}
