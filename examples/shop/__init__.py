"""An example of a service with the ledger inside it."""
