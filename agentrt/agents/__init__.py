"""The tool loop, and the agents that are built on it."""
