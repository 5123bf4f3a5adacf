"""Options that several commands share. Those of settings are made from their declarations."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from agentrt.agents.research.settings import ResearchSettings
from agentrt.agents.settings import AssistantSettings
from agentrt.core.errors import UsageError
from agentrt.core.settings import Option, Settings
from agentrt.history.snapshot import Snapshot
from agentrt.store import threads
from agentrt.store.base import Store
from agentrt.store.factory import open_store
from agentrt.views.wording import flag

if TYPE_CHECKING:
    from agentrt.runtime.run import Run

_Decorator = Callable[[Callable[..., Any]], click.Command]
_TYPES = {int: int, float: float, float | None: float}


class SettingOption(click.Option):
    """It has no default here, so that a resume can tell what was given."""

    def __init__(self, owner: type[Settings], name: str, hint: Any, option: Option) -> None:
        self.used_by, self.is_path = owner.used_by, option.path
        default, written = getattr(owner, name, None), flag(name, option)
        shown = f"{default:g}" if isinstance(default, float) else default
        super().__init__(
            [f"{written}/--no-{written[2:]}" if hint is bool else written, name],
            type=_TYPES.get(hint),
            default=None,
            multiple=bool(option.item),
            metavar=option.metavar or None,
            help=option.help + (f"  [default: {shown}]" if default and hint is not bool else ""),
        )


def _declared(kinds: Iterable[type[Settings]]) -> dict[str, SettingOption]:
    """Each with the most general class that has it."""
    found: dict[str, SettingOption] = {}
    for owner in (base for kind in kinds for base in reversed(kind.__mro__[:-1])):
        for field in fields(owner):
            option = field.metadata.get("option")
            if option and not option.live and field.name not in found:
                found[field.name] = SettingOption(owner, field.name, field.type, option)
    return found


SETTINGS = _declared([ResearchSettings, AssistantSettings])


class Command(click.Command):
    """Its help lists the settings under the agents that use them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            title = f"For {param.used_by}" if isinstance(param, SettingOption) else "Options"
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                groups.setdefault(title, []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def with_settings(name: str | None = None, *, without: Iterable[str] = ()) -> _Decorator:
    """In place of `click.command`, for a command that takes the settings."""
    params = [option for setting, option in SETTINGS.items() if setting not in without]
    return click.command(name, cls=Command, params=params)


def _or_the_groups(ctx: click.Context, _: click.Parameter, value: str | None) -> str | None:
    return value or ctx.find_root().params.get("runs_dir")


runs_dir = click.option(
    "--runs-dir",
    metavar="DIR",
    callback=_or_the_groups,
    help="Where runs are kept.  [default: ./runs]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
agent = click.option(
    "--agent",
    metavar="NAME",
    help="research, assistant, FILE.py:NAME or MODULE:NAME.",
)
detach = click.option(
    "--detach", is_flag=True, default=None, help="Leave it to a worker, and return at once."
)


def _tags(ctx: click.Context, _: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    tags = dict(text.split("=", 1) for text in given if "=" in text)
    if len(tags) < len(given):
        raise click.BadParameter("it takes KEY=VALUE, with each KEY once.")
    return tags or None


def tags(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--tag", "tags", metavar="KEY=VALUE", multiple=True, callback=_tags, help=help
    )


thread = click.option("--thread", metavar="NAME|RUN", help="Go on with this conversation.")


def thread_named(store: Store, name: str) -> str:
    """At the command line, "last" stands for the thread of the newest run."""
    return store.find(name).id if name == "last" else name


def with_thread(chosen: dict[str, Any], default_agent: str) -> dict[str, Any]:
    """The options that were given, and for a thread whatever else its last run had."""
    from agentrt.runtime.options import as_before
    from agentrt.runtime.runtime import default

    found = given(chosen)
    store = default.store(found.get("runs_dir")) if "thread" in found else None
    if store:
        found["thread"] = thread_named(store, found["thread"])
    if not (store and (record := threads.find(store, found["thread"])[1])):
        return given({"agent": os.environ.get("AGENTRT_AGENT") or default_agent}) | found
    last = Snapshot(store, record)
    if not (spec := found.get("agent") or last.settings.agent):
        raise UsageError(f"Name the agent of run {last.id}, {record.agent}, with `agent=`.")
    found |= {"agent": spec, "thread": last.thread, "runs_dir": store.folder}
    if spec != last.settings.agent:
        return found
    enter_folder(last)
    return as_before(default.agents.get(spec), record.settings, found) | found


def assignments(given: tuple[str, ...]) -> dict[str, Any]:
    values = {}
    for name, _, value in (text.partition("=") for text in given):
        try:
            values[name] = json.loads(value)
        except (ValueError, RecursionError):
            raise UsageError(
                f"""--set takes NAME=JSON. Text needs quotes: --set '{name}="some text"'"""
            ) from None
    return values


def enter_folder(run: Snapshot) -> None:
    """So that a tool's relative paths mean what they meant at the start."""
    with suppress(OSError):
        os.chdir(run.settings.directory)


def find_snapshot(name: str, runs_dir: str | None) -> Snapshot:
    """Only here, where a person types it, may an id be cut short."""
    store = open_store(runs_dir, create=False)
    return Snapshot(store, store.find(name, prefix=True))


def find_run(name: str, runs_dir: str | None) -> "Run":
    from agentrt.runtime.run import Run
    from agentrt.runtime.runtime import default

    found = find_snapshot(name, runs_dir)
    return Run(default, found.store, found.record)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were really given, with paths that mean the same from any folder."""
    from agentrt.runtime.registry import absolute

    found = {name: value for name, value in options.items() if value not in (None, ())}
    for name, value in found.items():
        if name == "agent":
            found[name] = absolute(value)
        elif name == "files" or (name in SETTINGS and SETTINGS[name].is_path):
            several = isinstance(value, tuple)
            found[name] = list(map(_absolute, value)) if several else _absolute(value)
    return found


def _absolute(path: str) -> str:
    return path and os.path.abspath(os.path.expanduser(path))
