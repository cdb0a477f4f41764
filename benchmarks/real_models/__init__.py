"""Real models unlike the seven benchmarks, compared with ONNX Runtime."""
