"""Claims and reports, for the ledger's own worker, Celery and other engines alike."""
