"""The policy model, and the decisions made from it: whether to rerun, when, and what must wait."""
