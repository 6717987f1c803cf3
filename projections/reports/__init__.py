"""Answers that take many histories."""
