"""Users' data on its way into the log and back."""
