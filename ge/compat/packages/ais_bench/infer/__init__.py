"""InferSession, and the parts of the command line."""
