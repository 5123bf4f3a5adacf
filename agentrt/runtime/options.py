"""Turns the caller's options, and AGENTRT_* variables, into checked settings."""

import ipaddress
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlsplit

from pydantic import ValidationError

from agentrt.core import secrets
from agentrt.core.errors import UsageError
from agentrt.core.messages import Model
from agentrt.core.settings import Settings
from agentrt.core.structured import adapter, problems
from agentrt.core.tuning import is_credential, tuning
from agentrt.environment import learn_environment
from agentrt.models.choosing import OBJECT, check_name
from agentrt.models.endpoints import is_openai
from agentrt.runtime.observer import Observer
from agentrt.sources.search import WebSearch

LONGEST_GOAL = 100_000  # characters
_INTERNAL = ("agent", "directory", "imported", "tokens_capped")
_ADDRESSES = ("base_url", "searxng", "proxy")
_SECRET = {*_ADDRESSES, "check", "headers", "extra_body"}  # settings that may hold a credential
_USUAL = vars(Settings())
_SEPARATORS = {
    "docs": os.pathsep,
    "allow_hosts": ",",
    "phase_models": ",",
    "headers": "\n",
    "price": " ",
}
_VARIABLES = {f"AGENTRT_{name.upper()}": name for name in _USUAL if name not in _INTERNAL}


class Options(TypedDict, total=False):
    """The keyword arguments of `run` and `resume`. None means "not given"."""

    runs_dir: str | Path | None
    observer: Observer | None
    agent: str | None
    model: str | Model | None
    phase_models: Mapping[str, str] | None
    base_url: str | None
    effort: str | None
    context_window: int | None
    model_timeout: float | None
    temperature: float | None
    extra_body: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    price: Sequence[float] | Mapping[str, Sequence[float]] | None
    budget: float | None
    token_budget: int | None
    time_limit: float | None
    max_parallel: int | None
    docs: str | Path | Sequence[str | Path] | None
    web: bool | None
    search: WebSearch | None
    searxng: str | None
    proxy: str | None
    allow_hosts: Sequence[str] | None
    fresh: bool | None
    max_tasks: int | None
    guided: bool | None
    review_plan: bool | None
    recall: bool | None
    workspace: str | Path | None
    shell: bool | None
    mcp: str | Path | None
    check: str | None
    temporal: str | None
    task_queue: str | None
    detach: bool | None


@dataclass(frozen=True)
class Setup:
    """A run's settings, with the live objects that cannot be stored."""

    settings: Settings
    model: Model | None = None
    resources: dict[Any, Any] = field(default_factory=dict)

    def changed(self, name: str, value: Any) -> "Setup":
        if getattr(self.settings, name) == value:
            return self
        return Setup(Settings(**vars(self.settings) | {name: value}), self.model, self.resources)

    def stored(self) -> str:
        """The settings that differ from the defaults, and the ceilings, without credentials."""
        kept = {k: v for k, v in vars(self.settings).items() if v != _USUAL[k] or "budget" in k}
        return json.dumps(
            kept | {name: _masked(name, kept[name]) for name in _SECRET & kept.keys()}
        )


def checked_goal(goal: str) -> str:
    if not goal.strip():
        raise UsageError("The goal is empty. Say what you want done.")
    if len(goal) > LONGEST_GOAL:
        raise UsageError(
            f"The goal has {len(goal):,} characters; the limit is {LONGEST_GOAL:,}. "
            "Put long material in files, and pass --docs or --workspace."
        )
    return goal


def checked_id(run_id: str) -> str:
    # An id names a folder, beside the database files.
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", run_id, re.ASCII) or re.match(
        r"(?i)last$|agentrt\.db", run_id
    ):
        raise UsageError(
            f"{run_id!r} cannot be a run id. Use up to 100 letters, digits, dots, "
            "- and _, and neither 'last' nor the name of the database."
        )
    return run_id


def configure(options: Options, stored: str | None = None) -> Setup:
    """A new run takes what is not given from the environment, and a stored one from itself."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - Options.__annotations__.keys():
        raise UsageError(f"There is no option called {name}.")
    resources = {"search": given["search"]} if "search" in given else {}
    model = given.get("model") if not isinstance(given.get("model"), str) else None
    if model is not None:
        if not isinstance(model, Model):
            raise UsageError(
                "model= takes a name or a Model. Wrap a client: Claude(name, client=client)."
            )
        given["model"] = OBJECT + model.name
    given = {name: value for name, value in given.items() if name in Settings.__dataclass_fields__}
    if stored is None:
        given = _environment() | given
        given.setdefault(
            "web", bool(given.get("searxng")) or not (given.get("docs") or given.get("workspace"))
        )
        base = Settings(directory=os.getcwd())
    else:
        base = Settings.load(json.loads(stored) | {"imported": {}})  # later steps are our own
        if "model" in given and (
            is_openai(given["model"]) != is_openai(base.model) or base.base_url == secrets.MASK
        ):
            # One provider's key must not go to another's address.
            given = {"base_url": "", "headers": {}, "extra_body": {}} | given
        if given.get("model", base.model) != base.model and base.model:
            given.setdefault("price", {name: rates for name, rates in base.price.items() if name})
        given = _unmasked(base, given) | given
        if given.get("headers"):  # only the credentials have to be given again
            public = {key: text for key, text in base.headers.items() if not is_credential(key)}
            given["headers"] = public | _checked("headers", given["headers"])
        if not base.private and (given.get("docs") or given.get("workspace")):
            given.setdefault("web", False)
    learn_environment()
    secrets.learn_from({name: str(given.get(name, "")) for name in _ADDRESSES})
    checked = {name: _checked(name, value) for name, value in given.items()}
    settings = Settings(**vars(base) | checked)
    tuning(settings.temperature, settings.extra_body, settings.headers)
    if "token_budget" in given or settings.token_budget != _USUAL["token_budget"]:
        settings = replace(settings, tokens_capped=True)
    return Setup(settings, model, resources)


def _masked(name: str, value: Any) -> Any:
    if name == "headers":
        return {key: secrets.MASK if is_credential(key) else text for key, text in value.items()}
    return secrets.each_text(value, partial(secrets.scrub, setting=True))


def _environment() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for variable in sorted(_VARIABLES.keys() & set(os.environ)):
        name = _VARIABLES[variable]
        if value := os.environ[variable]:
            separator = _SEPARATORS.get(name)
            found[name] = value.split(separator) if separator else value
    return found


def _unmasked(stored: Settings, given: dict[str, Any]) -> dict[str, Any]:
    """A setting that held a credential, or came from an imported file, must be given again."""
    masked = [n for n in sorted(_SECRET - given.keys()) if secrets.MASK in str(getattr(stored, n))]
    found = _environment()
    for name in masked:
        if name not in found or _masked(name, _checked(name, found[name])) != getattr(stored, name):
            raise UsageError(
                f"{_flag(name)} was not stored, as it held a credential or the run was "
                "imported. Give it again."
            )
    return {name: found[name] for name in masked}


def _checked(name: str, value: Any) -> Any:
    if name == "docs":
        paths = [value] if isinstance(value, str | Path) else value
        return tuple(dict.fromkeys(_existing(name, path) for path in paths))
    if name in ("workspace", "mcp") and value:
        return _existing(name, value)
    try:
        value = adapter(Settings.__annotations__[name]).validate_python(_as_mapping(name, value))
    except ValidationError as error:
        raise UsageError(f"{_flag(name)}: {problems(error)}.") from None
    if type(value) in (int, float) and not (
        math.isfinite(value) and value >= (name == "max_parallel")
    ):
        raise UsageError(f"{_flag(name)} cannot be {value}.")
    if name in _ADDRESSES and value and not _is_http(value):
        raise UsageError(f"{_flag(name)} must be an http:// or https:// address.")
    if name == "price" and not all(
        2 <= len(rates) <= 4 and all(0 <= rate < math.inf for rate in rates)
        for rates in value.values()
    ):
        raise UsageError("--price takes [MODEL=]INPUT,OUTPUT[,CACHE_READ[,CACHE_WRITE]].")
    for allowed in value if name == "allow_hosts" else ():
        if "/" in allowed and not _is_range(allowed):
            raise UsageError(
                f"--allow-host takes a host or a range like 10.0.0.0/8, not {allowed}."
            )
    if name == "effort" and value not in ("", "low", "medium", "high", "xhigh", "max"):
        raise UsageError("--effort is one of low, medium, high, xhigh and max.")
    for model in value.values() if name == "phase_models" else [value] if name == "model" else []:
        check_name(model)
    return value


def _as_mapping(name: str, value: Any) -> Any:
    """The command line and the environment give these as text."""
    if isinstance(value, Mapping) or name not in ("phase_models", "headers", "price", "extra_body"):
        return value
    if name == "extra_body":
        try:
            return json.loads(value)
        except (ValueError, TypeError, RecursionError):
            raise UsageError("--extra-body takes a JSON object.") from None
    items = [value] if isinstance(value, str) or not isinstance(value, Sequence) else value
    if not all(isinstance(item, str) for item in items):
        return {"": value} if name == "price" else value
    if name == "price":
        return {item.rpartition("=")[0]: item.rpartition("=")[2].split(",") for item in items}
    pairs = (item.partition(":" if name == "headers" else "=") for item in items)
    return {key.strip(): text.strip() for key, _, text in pairs}


def _is_range(text: str) -> bool:
    try:
        return bool(ipaddress.ip_network(text, strict=False))
    except ValueError:
        return False


def _is_http(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _existing(name: str, given: str | Path) -> str:
    path = Path(given).expanduser()
    if not str(given) or not os.path.exists(path):
        raise UsageError(f"{_flag(name)}: {given} does not exist.")
    if name == "workspace" and not path.is_dir():
        raise UsageError(f"--workspace: {given} is not a folder.")
    return str(path.resolve())


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-").replace("headers", "header")
