"""Checks that the log's decisions follow from the events before them."""
