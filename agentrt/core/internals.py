"""Checks that a private name of Python or of a library is still there before we rely on it.

Reading a name that has gone fails by itself. Overriding or assigning one does not, and a guarantee
would then lapse in silence.
"""

from agentrt.core.errors import AgentrtError
from agentrt.core.version import __version__


def require(owner: object, *names: str) -> None:
    """Raise an `AgentrtError` unless a module, class or object has all of these attributes."""
    for name in names:
        if not hasattr(owner, name):
            where = getattr(owner, "__name__", type(owner).__name__)
            module = getattr(owner, "__module__", where)
            raise AgentrtError(
                f"agentrt {__version__} relies on {where}.{name}, which this version of "
                f"{module.partition('.')[0]} does not have. Upgrade agentrt, or go back to the "
                "version that you had."
            )
