"""The byte work of loading a model, and the fast path of running it."""
