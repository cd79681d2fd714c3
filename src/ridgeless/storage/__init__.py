"""Model files, and ONNX. docs/saving.md describes the format, which every later release must go on reading."""
