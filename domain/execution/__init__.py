"""One run of a flow: its state, and what workers and people do to it."""
