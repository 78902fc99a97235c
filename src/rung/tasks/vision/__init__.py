"""Detection, segmentation, keypoints and faces: tasks on the whole image, with shared backbones."""
