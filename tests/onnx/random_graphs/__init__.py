"""Seeded random ONNX graphs, with the results that ONNX Runtime gives for them.

`python -m tests.onnx.random_graphs FIRST COUNT` checks a longer series than the test suite does.
"""
