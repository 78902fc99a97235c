"""Vision beyond labels: tasks that see the whole image, on shared backbones."""
