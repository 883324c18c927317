"""Messages in, messages and health out: what both the nodes and replay run."""
