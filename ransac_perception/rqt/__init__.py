"""The RANSAC Health panel."""
