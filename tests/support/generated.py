"""The parts of the manual that come from the code. `make docs` rewrites them."""

import re
from pathlib import Path

import click

from agentrt import research
from agentrt.cli import main

DOCS = Path(__file__).parents[2] / "docs"


def commands():
    rows, options = [], {}
    listed = [(name, command) for name, command in main.commands.items() if name != "memory"]
    listed += [
        (f"memory {name}", command) for name, command in main.commands["memory"].commands.items()
    ]
    shared = {param.name for param in main.commands["start"].params} & {
        param.name for param in main.commands["fork"].params
    } - {"run_id"}
    for name, command in listed:
        ctx = click.Context(command)
        usage = " ".join([name, *command.collect_usage_pieces(ctx)[1:]])
        own = [
            param
            for param in command.params
            if isinstance(param, click.Option) and param.name not in shared
        ]
        options |= {
            p.name: p.get_help_record(ctx)
            for p in command.params
            if name == "start" and p.name in shared
        }
        details = "".join(
            f"<br>`{flag}` {text}" for flag, text in (param.get_help_record(ctx) for param in own)
        )
        rows.append((f"`{usage}`", command.help.partition("\n")[0] + details))
    return f"{table('Command', rows)}\n\n## Settings\n\n" + table(
        "Option", [(f"`{flag}`", text) for flag, text in options.values()]
    )


def table(title, rows):
    lines = (" | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in rows)
    return "\n".join(
        [f"| {title} | What it does |", "|---|---|", *(f"| {line} |" for line in lines)]
    )


def pages():
    parts = {"commands.md": commands(), "research.md": f"```mermaid\n{research.diagram()}\n```"}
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
