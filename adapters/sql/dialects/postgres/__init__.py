"""PostgreSQL: its connections and deadlines, and the routines that make a commit one call."""
