"""Common architectures with seeded weights, timed against ONNX Runtime."""
