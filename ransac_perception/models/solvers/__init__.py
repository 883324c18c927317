"""Minimal solvers and the geometry that several models share."""
