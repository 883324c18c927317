"""Findings, their table, and the per-frame health monitor."""
