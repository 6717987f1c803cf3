"""What differs between SQLite and PostgreSQL, behind `Database`."""
