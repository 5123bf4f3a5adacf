"""A run's settings: given at the start, stored with it, and changeable on resume.

A setting is declared once, as a field made by `setting`. Its keyword argument, its option on the
command line, its AGENTRT_ variable, its validation and its row in the manual all come from that.
An agent that needs more than those here declares a subclass.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Literal, Self, TypeVar, cast
from urllib.parse import urlsplit

from agentrt.core.messages import Model

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str = ""
    item: str = ""  # if it is given an item at a time, what one is called
    separator: str = ""  # between those items, in a variable
    parse: Callable[[Any], Any] = lambda value: value  # into its type; may raise ValueError
    check: Callable[[Any], object] = lambda value: None  # raises ValueError
    path: bool = False  # it names files or folders, which must exist
    secret: bool = False  # it may hold a credential, and must then be given again on resume
    command: bool = False  # it has a program run, which a worker refuses to do for a stranger
    identifies: bool = False  # with another value, the same id and goal are not the same run
    follows: bool = False  # the next run of a thread has it too
    live: bool = False  # an object, which can be neither stored nor typed
    # An imported file is untrusted, so it may keep only what chooses no code, place or ceiling.
    on_import: Literal["drop", "keep", "ask"] = "drop"


def setting(default: T, help: str, metavar: str = "", **traits: Any) -> T:
    """A field that users can set. For the `traits`, see `Option`."""
    option = Option(help, metavar, **traits)
    made: dict[str, Any] = {"default_factory": dict} if default == {} else {"default": default}
    return cast(
        T, field(**made, repr=not (option.secret or option.live), metadata={"option": option})
    )


def http_address(address: str) -> None:
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if address and not valid:
        raise ValueError("must be an http:// or https:// address")


def _pairs(sign: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if not (texts := _texts(value)):
            return value or {}
        pairs = (text.partition(sign) for text in texts)
        return {key.strip(): rest.strip() for key, _, rest in pairs}

    return parse


def _texts(value: Any) -> Sequence[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return items if all(isinstance(item, str) for item in items) else ()


def _prices(value: Any) -> Any:
    if texts := _texts(value):
        return {text.rpartition("=")[0]: text.rpartition("=")[2].split(",") for text in texts}
    return value if isinstance(value, Mapping) else {"": value} if value else {}


def _check_prices(prices: Mapping[str, Sequence[float]]) -> None:
    for rates in prices.values():
        if not (2 <= len(rates) <= 4 and all(0 <= rate < math.inf for rate in rates)):
            raise ValueError("takes [MODEL=]INPUT,OUTPUT[,CACHE_READ[,CACHE_WRITE]]")


def _json_object(value: Any) -> Any:
    try:
        return value if isinstance(value, Mapping) else json.loads(value)
    except (ValueError, TypeError, RecursionError):
        raise ValueError("takes a JSON object") from None


def _check_models(*names: str) -> None:
    if any(name.strip() in ("", "openai:") for name in names):
        raise ValueError("takes claude-..., openai:NAME or none")


def _check_effort(effort: str) -> None:
    if effort not in ("", "low", "medium", "high", "xhigh", "max"):
        raise ValueError("is one of low, medium, high, xhigh and max")


def _check_positive(number: int) -> None:
    if not number:
        raise ValueError("cannot be 0")


@dataclass(frozen=True)
class Settings:
    used_by: ClassVar[str] = "every agent"

    model: str = setting(
        "",
        "claude-..., openai:NAME or none. By default the agent's own, or the newest Sonnet.",
        "NAME",
        check=_check_models,
        on_import="keep",
    )
    base_url: str = setting(
        "",
        "A compatible model server. It needs no key.",
        "URL",
        check=http_address,
        secret=True,
        on_import="ask",
    )
    phase_models: dict[str, str] = setting(
        {},
        "Another model for one phase.",
        "PHASE=NAME",
        item="phase_model",
        separator=",",
        parse=_pairs("="),
        check=lambda models: _check_models(*models.values()),
        on_import="keep",
    )
    effort: str = setting(
        "",
        "How hard the model thinks: low, medium, high, xhigh or max.",
        "LEVEL",
        check=_check_effort,
        on_import="keep",
    )
    context_window: int = setting(
        0, "The model's window, if it is not a known one.", "TOKENS", on_import="keep"
    )
    model_timeout: float = setting(300, "How long a model may be silent.", "SECONDS")
    temperature: float | None = setting(None, "For a model that takes one.", "N", on_import="keep")
    extra_body: dict[str, Any] = setting(
        {}, "Fields to add to each model request.", "JSON", parse=_json_object, secret=True
    )
    headers: dict[str, str] = setting(
        {},
        "A header for the model's server. It is treated as a credential.",
        "'NAME: VALUE'",
        item="header",
        separator="\n",
        parse=_pairs(":"),
        secret=True,
    )
    price: dict[str, tuple[float, ...]] = setting(  # by model; "" stands for the run's
        {},
        "Dollars for a million tokens. Cache reads and writes may follow.",
        "[MODEL=]IN,OUT",
        item="price",
        separator=" ",
        parse=_prices,
        check=_check_prices,
    )
    budget: float = setting(5.0, "The most a run may spend.", "USD")
    token_budget: int = setting(5_000_000, "The most tokens a run may use.", "N")
    time_limit: float = setting(0, "The longest a run may work.", "SECONDS")
    max_parallel: int = setting(8, "Calls at a time.", "N", check=_check_positive)
    requests_per_minute: float = setting(
        0, "The most requests to each provider, from all of the process's runs.", "N"
    )
    temporal: str = setting("", "Have Temporal workers drive the run.", "ADDRESS")
    task_queue: str = setting("agentrt", "The Temporal task queue.", "NAME")
    model_object: Model | None = setting(None, "The model, if it is not named.", live=True)
    deps: Any = setting(None, "What tools and instructions are given.", live=True)

    # These the runtime sets itself.
    agent: str = ""  # where the code is: a built-in name, FILE.py:NAME or MODULE:NAME
    directory: str = ""  # where the run was started
    tokens_capped: bool = False  # whether the user chose `token_budget`
    dollars_capped: bool = False  # whether the user chose `budget`
    needs_prices: bool = False  # a server's caller chose it, who may not lift the dollar ceiling
    has_deps: bool = False
    own_deps: bool = False  # it was given its own, so it never takes an agent's or a runtime's
    # What an imported file claimed. Only replay reads it, and replay does no I/O.
    imported: dict[str, Any] = field(default_factory=dict)

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        return {one.name: one.metadata["option"] for one in fields(cls) if one.metadata}

    @classmethod
    def type_of(cls, name: str) -> Any:
        return cls.__dataclass_fields__[name].type

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        """Names that this class does not declare are passed over."""
        known = {name: stored[name] for name in cls.__dataclass_fields__ if name in stored}
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in known.items()})  # type: ignore[arg-type]

    @classmethod
    def of(cls, settings: "Settings") -> Self:
        """A run's settings as this class. Those that the run's agent lacks have their defaults."""
        return settings if isinstance(settings, cls) else cls.load(vars(settings))

    def implied(self, before: Self, *, new: bool) -> dict[str, Any]:
        """The settings that follow from a change, unless they were given too."""
        return {}
