"""What code can tell about a claim and its passages, with no model."""
