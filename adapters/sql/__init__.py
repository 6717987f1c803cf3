"""The store, on SQLAlchemy Core. Only `sqlite` and `postgres` differ between the two databases."""
