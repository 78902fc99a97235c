"""Keypoints: the landmarks of one object, or its class and box."""
