"""Ready-made tools. Each reads what it needs from the settings of the run that calls it."""
