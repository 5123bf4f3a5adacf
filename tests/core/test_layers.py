"""The generic layers stay generic."""

import re
from pathlib import Path

import pytest

from agentrt.core import lifecycle
from agentrt.core.errors import action
from agentrt.views.wording import for_terminal

PACKAGE = Path(__file__).parents[2] / "agentrt"


def lines_with(pattern, *folders):
    return [
        f"{path.name}: {line.strip()}"
        for folder in folders
        for path in (PACKAGE / folder).rglob("*.py")
        for line in path.read_text().splitlines()
        if re.search(pattern, line)
    ]


def test_the_kernel_names_no_agent_and_no_flag():
    # "assistant" in quotes is the role of a model's message.
    names = r"""research|guided|citation|report\.md|(?<!")assistant|[ "'`]--[a-z]"""
    assert lines_with(names, "core", "runtime", "store") == []


def test_no_module_of_ours_is_imported_by_a_string_that_the_linter_cannot_see():
    assert lines_with(r"""import_module\(f?["']agentrt""", ".") == [
        '__init__.py: return getattr(import_module(f"agentrt.{_HOME_OF[name]}"), name)'
    ]


def test_a_call_with_an_outcome_can_neither_start_nor_get_another():
    for state in lifecycle.FINISHED:
        for event in ("start", "succeed", "fail", "deny"):
            with pytest.raises(ValueError, match=f"{state} cannot {event}"):
                lifecycle.next_state(state, event)


@pytest.mark.parametrize(
    ("python", "terminal"),
    [
        ("Raise it with `token_budget=`.", "Raise it with --token-budget."),
        ("`phase_models=` and `model='none'`", "--phase-model and --model none"),
        ("with `effort=''`", "with --effort ''"),
        (action("r-1", "fork", at=3), "agentrt fork r-1 --at 3"),
        (action("r", "deny", "1.2"), "agentrt deny r 1.2"),
        (action("r", "resume"), "agentrt resume r"),
        ("my own `colour=` stays", "my own `colour=` stays"),
    ],
)
def test_a_message_is_worded_for_the_command_line(python, terminal):
    assert for_terminal(python) == terminal
