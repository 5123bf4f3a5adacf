import re
import secrets

from agentrt.core.errors import UsageError

LONGEST_ID = 200


def new_id() -> str:
    return secrets.token_hex(5)


def checked_id(run_id: str) -> str:
    """An id also names a folder, beside the database's files."""
    if not isinstance(run_id, str):
        raise UsageError(f"A run's id is text, not {run_id!r}.")
    reserved = re.match(r"(?i)last$|agentrt\.db", run_id)
    if (
        reserved
        or not re.fullmatch(r"[A-Za-z0-9][\w.:-]*", run_id, re.ASCII)
        or run_id[LONGEST_ID:]
    ):
        raise UsageError(
            f"{run_id!r} cannot be a run id. Use up to {LONGEST_ID} letters, digits, dots, "
            "colons, - and _, and neither 'last' nor the name of the database."
        )
    return run_id
