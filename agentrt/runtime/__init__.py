"""Runs machines: performs their calls, records them, and reads runs back."""
