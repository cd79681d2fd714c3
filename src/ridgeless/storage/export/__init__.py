"""A model as an ONNX graph. docs/saving.md describes the file's inputs and outputs."""
