"""Poses over time, from any source."""
