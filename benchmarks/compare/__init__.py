"""Times GE against ONNX Runtime and OpenVINO: `python -m benchmarks.compare MODELS_DIR`."""
