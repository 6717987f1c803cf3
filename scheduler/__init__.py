"""The loop, the batching writer, leases and step running. It sees the database through `ports`."""
