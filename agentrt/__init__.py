"""agentrt: agents that can be killed at any instant, and resumed where they stopped."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentrt.core import catalog
from agentrt.core.version import __version__ as __version__

catalog.BUILT_IN["research"] = "agentrt.agents.research.machine:research"
catalog.BUILT_IN["assistant"] = "agentrt.agents.assistant:assistant"

if TYPE_CHECKING:
    from agentrt.agents.agent import Agent as Agent
    from agentrt.agents.assistant import assistant as assistant
    from agentrt.agents.research.citations.check import check_claim as check_claim
    from agentrt.agents.research.machine import research as research
    from agentrt.agents.research.report.files import save_report as save_report
    from agentrt.core.context import Context as Context
    from agentrt.core.definition import DONE as DONE
    from agentrt.core.errors import AgentrtError as AgentrtError
    from agentrt.core.errors import Cancelled as Cancelled
    from agentrt.core.errors import ChildError as ChildError
    from agentrt.core.errors import Denied as Denied
    from agentrt.core.errors import InDoubt as InDoubt
    from agentrt.core.errors import ModelError as ModelError
    from agentrt.core.errors import ToolError as ToolError
    from agentrt.core.files import File as File
    from agentrt.core.tool import ToolContext as ToolContext
    from agentrt.core.tool import tool as tool
    from agentrt.history.events import Event as Event
    from agentrt.machine import Machine as Machine
    from agentrt.phases.monitor import unrecorded as unrecorded
    from agentrt.runtime.run import Run as Run
    from agentrt.runtime.runtime import Runtime as Runtime
    from agentrt.runtime.runtime import import_run as import_run
    from agentrt.runtime.runtime import list_runs as list_runs
    from agentrt.runtime.runtime import open_run as open_run
    from agentrt.runtime.runtime import prune as prune
    from agentrt.tools.mcp import Mcp as Mcp
    from agentrt.workflows import workflow as workflow

# Each name is imported on first use, so that the command line starts quickly.
_HOMES = {
    "agents.agent": "Agent",
    "agents.assistant": "assistant",
    "agents.research.machine": "research",
    "agents.research.citations.check": "check_claim",
    "agents.research.report.files": "save_report",
    "core.context": "Context",
    "core.errors": "AgentrtError Cancelled ChildError Denied InDoubt ModelError ToolError",
    "core.definition": "DONE",
    "core.files": "File",
    "history.events": "Event",
    "core.tool": "ToolContext tool",
    "machine": "Machine",
    "phases.monitor": "unrecorded",
    "runtime.run": "Run",
    "runtime.runtime": "Runtime import_run list_runs open_run prune",
    "tools.mcp": "Mcp",
    "workflows": "workflow",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

if not TYPE_CHECKING:  # hidden from type checkers, so that they still catch a misspelt name
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> Any:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'agentrt' has no attribute {name!r}")
        return getattr(import_module(f"agentrt.{_HOME_OF[name]}"), name)
