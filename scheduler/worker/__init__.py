"""The ledger's own worker: its loop, its lease, and the threads and event loops that steps run on."""
