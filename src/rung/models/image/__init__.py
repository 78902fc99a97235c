"""Models of whole images: CNNs from scratch, and heads on a pretrained backbone."""
