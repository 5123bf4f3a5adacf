"""AG-UI 1.0 (https://docs.ag-ui.com/spec/1.0), for chat front ends.

Each user message is one of our runs, and a request follows the thread's unfinished runs. Of the
history that a client sends, only what the user has newly said is used. The stored thread is sent
back as a snapshot, which also takes back text that a retry has replaced.
"""
