"""Sound as input: mel spectrograms, noise mixing and augmentation."""
