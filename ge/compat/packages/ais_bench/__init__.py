"""ais_bench, the inference tool of Ascend's model zoo. See docs/pyacl.md."""
