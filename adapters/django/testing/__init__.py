"""The ledger under Django's test runner and pytest-django: a SQLite file for each test, never the real database."""
