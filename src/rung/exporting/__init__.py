"""From the graphs that a task declares to ONNX files, and from those back to functions."""
