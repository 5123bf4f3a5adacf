"""The tables and views of format 1, and the changes since. A change is a new migration."""

APPLICATION_ID = 0x41475254  # "AGRT", in the header of a SQLite file
_SPEND = {
    "input_tokens": int,
    "output_tokens": int,
    "cache_read_tokens": int,
    "cache_write_tokens": int,
    "cost": float,
    "unpriced": int,
    "held_tokens": int,
    "held_cost": float,
}


def _columns(spec: str) -> dict[str, type]:
    kinds = {"": str, "int": int, "float": float}
    return {name: kinds[kind] for name, _, kind in (part.partition(":") for part in spec.split())}


TABLES: dict[str, dict[str, type]] = {
    "run": _columns(
        "key:int id uid family agent goal settings edges parent forked_at:int created:float "
        "updated:float status phase step:int seconds:float error result owner fence:int signals:int"
    )
    | _SPEND,
    "step": _columns("run:int step:int phase next started:float ended:float state"),
    "call": _columns(
        "run:int step:int id digest kind name task idempotent:int status reason note attempts:int "
        "request result error started:float ended:float"
    )
    | _SPEND,
    "answer": _columns("run:int call digest attempts:int verdict text at:float"),
    "event": _columns("run:int at:float step:int kind call text"),
    "value": _columns("family hash previous json"),
}

# (table, columns, unique)
INDEXES = [
    ("run", ("id",), True),
    ("run", ("family",), False),
    ("step", ("run", "step"), True),
    ("call", ("run", "step", "id", "digest"), True),
    ("answer", ("run", "call", "digest", "attempts"), True),
    ("event", ("run",), False),
    ("value", ("family", "hash"), True),
]


def _readable(column: str) -> str:
    """The column, or the row that it refers to."""
    return (
        "COALESCE((SELECT json FROM value WHERE family = run.family AND hash "
        f"= substr({column}, 7, 32) "
        f"AND {column} LIKE '{{\"$\":%'), {column})"
    )


VIEWS = {
    "runs": "SELECT id, agent, goal, status, phase, step AS steps, input_tokens, output_tokens, "
    "CASE WHEN unpriced = 0 THEN cost END AS cost_usd, error, created FROM run",
    "steps": "SELECT run.id AS run, step.step, step.phase, step.next, ended - started AS seconds, "
    f"{_readable('state')} AS state FROM step JOIN run ON run.key = step.run",
    "calls": "SELECT run.id AS run, call.step, call.id AS call, task, kind, name, call.status, "
    "attempts, call.input_tokens, call.output_tokens, "
    "CASE WHEN call.unpriced = 0 THEN call.cost END AS cost_usd, "
    f"{_readable('request')} AS request, {_readable('call.result')} AS result, call.error "
    "FROM call JOIN run ON run.key = call.run",
}

FORMAT_2 = (
    "ALTER TABLE call ADD COLUMN returns TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE run ADD COLUMN generated INTEGER NOT NULL DEFAULT 0",
    # Format 1 did not say which ids were generated. They were ten hex digits; one of decimal
    # digits alone is more likely a number that the user chose.
    "UPDATE run SET generated = 1 WHERE length(id) = 10 AND ltrim(id, '0123456789abcdef') = '' "
    "AND ltrim(id, '0123456789') != ''",
)

# The calls that may wait for a person. A query must say this word for word, to use their index.
ASKING = "status = 'waiting' AND reason IN ('approval', 'question', 'in_doubt', 'budget', 'child')"

# SQLite takes PostgreSQL's names for types.
FORMAT_3 = (
    *(
        f"ALTER TABLE run ADD COLUMN {name} BIGINT NOT NULL DEFAULT 0"
        for name in ("crashes", "cleans_up", "caller", "shielded", "turn")
    ),
    *(
        f"ALTER TABLE call ADD COLUMN {name} BIGINT NOT NULL DEFAULT 0"
        for name in ("first_change", "last_change")
    ),
    "ALTER TABLE call ADD COLUMN takes TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE call ADD COLUMN edited TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE answer ADD COLUMN edited TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE answer ADD COLUMN author TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE run ADD COLUMN thread TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE run ADD COLUMN queue TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE run ADD COLUMN called_by TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE run ADD COLUMN tags TEXT NOT NULL DEFAULT '{}'",
    "ALTER TABLE run ADD COLUMN wake_at DOUBLE PRECISION NOT NULL DEFAULT 0",
    "ALTER TABLE run ADD COLUMN cancelling DOUBLE PRECISION NOT NULL DEFAULT 0",
    "ALTER TABLE call ADD COLUMN due DOUBLE PRECISION NOT NULL DEFAULT 0",
    "CREATE TABLE message (run BIGINT, number BIGINT, topic TEXT, key TEXT, value TEXT, "
    "at DOUBLE PRECISION, call TEXT, PRIMARY KEY (run, number))",
    "CREATE TABLE tag (name TEXT, value TEXT, run BIGINT, PRIMARY KEY (name, value, run))",
    "CREATE UNIQUE INDEX message_key ON message (run, topic, key) WHERE key != ''",
    "CREATE INDEX message_unread ON message (run, number) WHERE call = ''",
    "CREATE INDEX run_due ON run (status, agent, wake_at) WHERE wake_at > 0 AND caller = 0",
    f"CREATE INDEX call_asking ON call (run) WHERE {ASKING}",
    "CREATE INDEX run_children ON run (caller, called_by) WHERE caller > 0",
    "CREATE UNIQUE INDEX run_thread ON run (thread, turn) WHERE thread != ''",
    # Temporal's runs carry on. Any other stays as it is until someone answers or resumes it.
    "UPDATE run SET queue = 'temporal' WHERE settings LIKE '%\"temporal\": %'",
    "UPDATE run SET status = 'waiting', wake_at = updated WHERE queue = 'temporal' "
    "AND status IN ('waiting', 'interrupted')",
)

# The runs that were ready when their rows were written. This too must be said word for word.
# With "> 0" it would also fit `run_due`, through which SQLite would read every run that sleeps.
WAS_READY = "status = 'waiting' AND wake_at != 0 AND wake_at <= updated AND caller = 0"

FORMAT_4 = (
    f"CREATE INDEX run_ready ON run (agent, wake_at) WHERE {WAS_READY}",
    *(
        f"ALTER TABLE call ADD COLUMN {name} TEXT NOT NULL DEFAULT ''"
        for name in ("shown", "effect", "orphaned")
    ),
    "ALTER TABLE call ADD COLUMN settles DOUBLE PRECISION NOT NULL DEFAULT 0",
)
