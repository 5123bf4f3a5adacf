"""A run's settings: given at the start, stored with it, and changeable on resume."""

from dataclasses import dataclass, field
from typing import Any

NO_MODEL = "none"
RESEARCH_ONLY = ("guided", "max_tasks", "review_plan", "recall")


@dataclass(frozen=True)
class Settings:
    agent: str = ""  # where the code is: a built-in name, FILE.py:NAME or MODULE:NAME
    model: str = ""  # empty means the agent's own choice, or else the default Claude model
    phase_models: dict[str, str] = field(default_factory=dict)
    base_url: str = ""
    effort: str = ""
    context_window: int = 0
    model_timeout: float = 300  # seconds of silence
    temperature: float | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    price: dict[str, tuple[float, ...]] = field(default_factory=dict)  # by model; "" is the run's

    budget: float = 5.0
    token_budget: int = 5_000_000
    tokens_capped: bool = False  # whether the user chose that
    time_limit: float = 0  # seconds of running time; 0 is none
    max_parallel: int = 8

    docs: tuple[str, ...] = ()
    web: bool = True
    searxng: str = ""
    proxy: str = ""
    allow_hosts: tuple[str, ...] = ()
    fresh: bool = False
    max_tasks: int = 0  # 0 leaves it to the limits of each round
    guided: bool = False
    review_plan: bool = False
    recall: bool = False

    workspace: str = ""
    shell: bool = False
    mcp: str = ""
    check: str = ""
    directory: str = ""  # where the run was started, which is where `check` runs by default

    temporal: str = ""
    task_queue: str = "agentrt"

    # What an imported file claimed. Only replay reads it, and replay does no I/O.
    imported: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "Settings":
        known = {name: stored[name] for name in cls.__dataclass_fields__ if name in stored}
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in known.items()
        }
        return cls(**values)

    @property
    def private(self) -> bool:
        """Whether the run can see anything of the user's besides the goal."""
        return bool(self.docs or self.workspace)
