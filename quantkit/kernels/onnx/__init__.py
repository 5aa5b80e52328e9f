"""ONNX Runtime's own arithmetic. Most of it dequantizes, works in float32 and quantizes again."""
