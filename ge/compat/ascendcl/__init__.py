"""The Python half of libascendcl.so: all that happens once for a model, a shape or an op."""
