"""The files that people write for the ledger: policies, and batches of inputs."""
