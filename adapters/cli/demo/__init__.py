"""`rerun-ledger demo`: a real flow against a real, flaky service, on a fast-forwarded clock."""

FILE = "rerun-ledger-demo.db"
