"""Turns a caller's options, and AGENTRT_* variables, into checked settings, and those into JSON."""

import json
import math
import os
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agentrt.core import secrets
from agentrt.core.definition import Definition
from agentrt.core.errors import UsageError
from agentrt.core.messages import Model
from agentrt.core.settings import Settings
from agentrt.core.structured import adapter, problems
from agentrt.core.tuning import hold_credentials, is_credential, tuning
from agentrt.environment import learn_environment
from agentrt.models.clients import OBJECT
from agentrt.models.endpoints import is_openai

Options = Mapping[str, Any]  # the keyword arguments of `run` and `resume`
LAUNCH_OPTIONS = {
    "agent",
    "detach",
    "observer",
    "runs_dir",
    "tags",
    "inherit_tags",
    "needs_prices",
    "dollars_capped",
    "thread",
    "files",
}  # every other one is a setting


def without_provider() -> dict[str, Any]:
    """The settings that belong to one provider, emptied: its key must not go to another."""
    return {"base_url": "", "headers": {}, "extra_body": {}}


def configure(kind: type[Settings], options: Options, stored: str | None = None) -> Settings:
    """A new run takes what is not given from the environment, and a stored one from itself."""
    given = {k: v for k, v in options.items() if v is not None and k in kind.options()}
    if not isinstance(model := given.get("model", ""), str):
        if not isinstance(model, Model):
            raise UsageError(
                "model= takes a name or a Model. Wrap a client: Claude(name, client=client)."
            )
        given |= {"model": OBJECT + model.name, "model_object": model}
    if stored is None:
        before = kind(directory=os.getcwd())
        given = _environment(kind, without=given) | given
    else:
        # Steps from here on are our own, so what an imported file claimed no longer applies.
        before = kind.load(json.loads(stored) | {"imported": {}})
        given = _with_changes_of_model(before, given)
        given = _given_again(before, given) | given
    learn_environment()
    _hold_texts(kind, given)  # before an error can quote one
    values = {name: checked(kind, name, value) for name, value in given.items()}
    if values.get("headers"):  # only the credentials have to be given again
        public = {key: text for key, text in before.headers.items() if not is_credential(key)}
        values["headers"] = public | values["headers"]
    values["agent"] = options.get("agent") or before.agent
    values["has_deps"] = before.has_deps or "deps" in given
    values["own_deps"] = before.own_deps or "deps" in given
    values["dollars_capped"] = before.dollars_capped or options.get(
        "dollars_capped", "budget" in given
    )
    values["tokens_capped"] = (
        before.tokens_capped or "token_budget" in given or before.token_budget != kind.token_budget
    )
    values["needs_prices"] = options.get(
        "needs_prices", before.needs_prices and "token_budget" not in given
    )
    settings = replace(before, **values)
    hold_credentials_of(settings)
    implied = settings.implied(before, new=stored is None)
    return replace(settings, **implied | values) if implied else settings


def hold_credentials_of(settings: Settings) -> list[secrets.Credential]:
    """Keep a run's credentials known for as long as the result is kept. Each run may have its own,
    so remembering them all would make every later run dearer."""
    tuned = tuning(settings.temperature, settings.extra_body, settings.headers)
    return hold_credentials(tuned) + _hold_texts(type(settings), vars(settings))


def _hold_texts(kind: type[Settings], values: Options) -> list[secrets.Credential]:
    texts = {name: text for name in _secret(kind) if isinstance(text := values.get(name), str)}
    return secrets.hold(secrets.found_in(texts))


def to_json(settings: Settings, earlier: str = "{}") -> str:
    """The ceilings, and whatever differs from its default, without credentials.

    Earlier settings that this class does not declare are kept for an agent that does.
    """
    kind = type(settings)
    defaults, secret = vars(kind()), _secret(kind)
    live = [name for name, option in kind.options().items() if option.live]
    kept = {k: v for k, v in json.loads(earlier).items() if k not in vars(settings)}
    for name, value in vars(settings).items():
        if name not in live and (value != defaults[name] or "budget" in name):
            kept[name] = _masked(name, value) if name in secret else value
    return json.dumps(kept)


def unstored(kind: type[Settings], options: Options) -> dict[str, Any]:
    """The options that a resume cannot get from the store."""
    names = {"observer", *(k for k, one in kind.options().items() if one.live or one.secret)}
    return {
        name: value
        for name, value in options.items()
        if name in names
        or name not in {*kind.options(), *LAUNCH_OPTIONS}  # its agent's class is not known yet
        or (name == "model" and not isinstance(value, str))
    }


def inherited(kind: type[Settings], earlier: str, options: Options) -> dict[str, Any]:
    """What a run takes from the one before it in its thread, unless it is given another: the
    material that it works on, and whether that keeps it off the web."""
    stored = json.loads(earlier)
    names = [name for name, option in kind.options().items() if option.follows and name in stored]
    return {name: stored[name] for name in names if options.get(name) is None}


def as_before(machine: Definition[Any], earlier: str, options: Options) -> dict[str, Any]:
    """An earlier run's settings as options, but for those that something newer decides."""
    stored, known = json.loads(earlier), machine.settings.options()
    newer = _environment(machine.settings, without=()) | dict(options)
    model = newer.get("model") or machine.model or stored.get("model", "")
    if model != stored.get("model", ""):
        same_provider = is_openai(str(model)) == is_openai(stored.get("model", ""))
        for name in (
            "model",
            "price",
            "context_window",
            *(() if same_provider else without_provider()),
        ):
            stored.pop(name, None)
    if stored.get("token_budget") == Settings.token_budget:
        del stored["token_budget"]  # or it would count as the user's choice
    if stored.get("budget") == Settings.budget and not stored.get("dollars_capped"):
        del stored["budget"]
    kept = {name: stored[name] for name in (stored.keys() & known.keys()) - newer.keys()}
    for name in (name for name, value in kept.items() if secrets.MASK in str(value)):
        raise UsageError(f"`{name}=` was not stored, as it held a credential. Give it again.")
    return kept


def lacking(stored: Settings, options: Options) -> dict[str, Any]:
    """Of a process's own options for the model, those that a stored run has none of its own for."""
    names = [
        n for n in ("base_url", "headers") if secrets.MASK in str(vars(stored)[n] or secrets.MASK)
    ]
    if not stored.model or stored.model.startswith(OBJECT):
        names += ["model"]
    return {name: options[name] for name in names if options.get(name)}


def refuse_commands(settings: Settings) -> None:
    for name, option in settings.options().items():
        if option.command and getattr(settings, name):
            raise UsageError(
                f"A worker runs no command that a submitted run names, so `{name}=` cannot be "
                "used. Put it in the agent's code."
            )


def checked(kind: type[Settings], name: str, value: Any) -> Any:
    option = kind.options()[name]
    if option.live:
        return value
    try:
        if option.path and option.item:
            paths = [value] if isinstance(value, str | Path) else value
            value = tuple(dict.fromkeys(_existing(name, path) for path in paths))
        elif option.path and value:
            value = _existing(name, value)
        value = adapter(kind.type_of(name)).validate_python(option.parse(value))
        if type(value) in (int, float) and not 0 <= value < math.inf:
            raise ValueError(f"cannot be {value}")
        option.check(value)
    except ValidationError as error:
        raise UsageError(f"`{name}=`: {problems(error)}.") from None
    except ValueError as error:
        raise UsageError(f"`{name}=` {error}.") from None
    return value


def _existing(name: str, given: str | Path) -> str:
    path = Path(given).expanduser()
    if not str(given) or not os.path.exists(path):
        raise UsageError(f"`{name}=`: {given} does not exist.")
    return str(path.resolve())


def _environment(kind: type[Settings], without: Container[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, option in kind.options().items():
        variable = f"AGENTRT_{name.upper()}"
        if not (option.live or name in without) and (text := os.environ.get(variable)):
            value = text.split(option.separator) if option.separator else text
            try:
                found[name] = checked(kind, name, value)
            except UsageError as error:
                raise UsageError(str(error).replace(f"`{name}=`", variable)) from None
    return found


def _with_changes_of_model(before: Settings, given: dict[str, Any]) -> dict[str, Any]:
    if "model" not in given:
        return given
    if is_openai(given["model"]) != is_openai(before.model) or before.base_url == secrets.MASK:
        given = without_provider() | given
    if before.model and given["model"] != before.model:  # a price without a name was for that
        given = {"price": {name: rates for name, rates in before.price.items() if name}} | given
    return given


def _given_again(stored: Settings, given: Options) -> dict[str, Any]:
    """A setting that held a credential, or came from an imported file, must be given again."""
    kind = type(stored)
    masked = [n for n in sorted(_secret(kind) - {*given}) if secrets.MASK in str(vars(stored)[n])]
    found = _environment(kind, without=kind.options().keys() - {*masked})
    for name in masked:
        if name not in found or _masked(name, found[name]) != vars(stored)[name]:
            raise UsageError(
                f"`{name}=` was not stored, as it held a credential or the run was "
                "imported. Give it again."
            )
    return {name: found[name] for name in masked}


def _masked(name: str, value: Any) -> Any:
    if name == "headers":
        return {key: secrets.MASK if is_credential(key) else text for key, text in value.items()}
    return secrets.each_text(value, partial(secrets.scrub, setting=True))


def _secret(kind: type[Settings]) -> set[str]:
    return {name for name, option in kind.options().items() if option.secret}
