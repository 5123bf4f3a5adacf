"""Ways to look at a run: in a terminal, as one HTML page, and in a local web app."""
