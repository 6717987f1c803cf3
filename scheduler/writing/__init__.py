"""From commands to one commit: the unit of work, its cache, and the writer that batches them."""
