"""The general training loop and its toolbox. It sees objectives and batches, never a task."""
