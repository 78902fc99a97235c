"""Faces, or any identity: a vector for each image, near for one person."""
