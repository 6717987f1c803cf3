"""Events, aggregates, policies and decisions. No I/O, no clock, no randomness."""
