"""The one robust search loop, which knows no model."""
