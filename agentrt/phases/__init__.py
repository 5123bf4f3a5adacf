"""Runs a phase so that it asks for the same calls whenever it is given the same outcomes."""
