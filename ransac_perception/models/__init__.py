"""The models that the search loop can fit, one a file."""
