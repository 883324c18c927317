"""Ground segmentation of point arrays."""
