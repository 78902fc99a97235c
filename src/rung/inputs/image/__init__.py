"""Square images as input: their size, augmentation and statistics."""
