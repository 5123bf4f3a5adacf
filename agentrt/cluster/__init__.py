"""Temporal supplies the queue, timers and failure detection. The journal stays the one record."""
