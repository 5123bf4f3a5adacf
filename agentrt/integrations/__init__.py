"""Makes agents that were written for other frameworks durable."""
