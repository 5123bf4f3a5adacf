"""Agents that can be named by one word, each with its MODULE:NAME.

The package fills this in when it is imported, so the kernel itself knows none of them.
"""

BUILT_IN: dict[str, str] = {}
