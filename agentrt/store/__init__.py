"""Where runs are kept: the tables, the two databases, and how values are packed into them."""
