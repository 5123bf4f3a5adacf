"""The research agent: a question in, a cited report out. Start reading at `machine`."""
