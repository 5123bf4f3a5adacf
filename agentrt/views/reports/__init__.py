"""A report as a file to hand on. Each format is made from the report's own Markdown."""
