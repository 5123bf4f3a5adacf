"""The parts of the manual that come from the code. `make docs` rewrites them."""

import re
from pathlib import Path

import click

from agentrt import research
from agentrt.cli import main
from agentrt.cli.options import SETTINGS
from agentrt.core import lifecycle

DOCS = Path(__file__).parents[2] / "docs"


def commands():
    rows, options = [], {}
    listed = [(name, command) for name, command in main.commands.items() if name != "memory"]
    listed += [
        (f"memory {name}", command) for name, command in main.commands["memory"].commands.items()
    ]
    shared = {*SETTINGS, "agent", "runs_dir", "as_json"}
    for name, command in listed:
        ctx = click.Context(command)
        usage = " ".join([name, *command.collect_usage_pieces(ctx)[1:]])
        own = [p for p in command.params if isinstance(p, click.Option) and p.name not in shared]
        details = "".join("<br>`{}` {}".format(*param.get_help_record(ctx)) for param in own)
        rows.append((f"`{usage}`", command.help.partition("\n")[0] + details))
    start = main.commands["start"]
    for param in sorted(start.params, key=lambda param: param.name in SETTINGS):
        if param.name in shared:
            flag, text = param.get_help_record(click.Context(start))
            group = options.setdefault(getattr(param, "used_by", "every agent"), [])
            group.append((f"`{flag}`", text))
    tables = (table(f"For {used_by}", rows) for used_by, rows in options.items())
    return "\n\n".join([table("Command", rows), "## Settings", *tables])


def table(title, rows):
    lines = (" | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in rows)
    return "\n".join(
        [f"| {title} | What it does |", "|---|---|", *(f"| {line} |" for line in lines)]
    )


def pages():
    parts = {
        "commands.md": commands(),
        "research.md": f"```mermaid\n{research.diagram()}\n```",
        "development.md": f"```mermaid\n{lifecycle.diagram()}\n```",
    }
    for name, part in parts.items():
        pattern = r"(?s)(<!-- generated -->\n).*(<!-- /generated -->)"
        yield (
            DOCS / name,
            re.sub(
                pattern, lambda m, part=part: f"{m[1]}{part}\n{m[2]}", (DOCS / name).read_text()
            ),
        )


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
