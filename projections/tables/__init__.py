"""The rows that are written with each commit."""
