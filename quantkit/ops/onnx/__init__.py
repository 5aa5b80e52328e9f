"""ONNX Runtime's arithmetic. docs/onnx.md says what it fuses, and in what order it adds floats."""
