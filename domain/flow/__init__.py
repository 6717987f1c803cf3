"""A flow's definition, its versions and its schedule."""
