"""Folds of the log. Each can be remade from the events alone."""
