"""The `ge` command, and the tools that look inside a model."""
