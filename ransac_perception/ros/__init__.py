"""The lifecycle node that hosts a pipeline."""
