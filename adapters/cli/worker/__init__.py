"""`rerun-ledger worker`: one process, or several under a supervisor."""
