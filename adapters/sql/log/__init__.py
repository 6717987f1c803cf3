"""Writing events and reading them back, on eventsourcing's interfaces."""
