"""What callers ask of the ledger, by name. A command is a function of a unit of work, and may run more than once."""
