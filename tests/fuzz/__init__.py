"""Fuzzing of every reader: `python -m tests.fuzz TARGET` with atheris, and seeded in the tests."""
