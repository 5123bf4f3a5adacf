"""Where evidence comes from: files, the web and memory, all cut into passages."""
