"""Traces and metrics. Nothing here is imported, and nothing runs, until a host asks for it."""
