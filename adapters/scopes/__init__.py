"""A ledger as a user with a scope has it. `view` lists what is offered, and all else is refused."""
