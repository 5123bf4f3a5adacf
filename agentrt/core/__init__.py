"""The kernel: machines, calls and the stepper. Nothing in this package does I/O."""
