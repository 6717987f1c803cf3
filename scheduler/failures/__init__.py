"""From an exception to the failure that is recorded."""
