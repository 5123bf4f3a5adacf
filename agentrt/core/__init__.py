"""The kernel: machines, tools and calls. Nothing in this package does I/O."""
