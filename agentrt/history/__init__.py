"""What only reads or copies stored runs: views of one, replay, fork, export and tracing."""
