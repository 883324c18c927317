"""Run the pipelines on recordings, and write and compare their reports."""
