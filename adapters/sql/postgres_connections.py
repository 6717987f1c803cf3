"""The ledger's own connections to PostgreSQL."""

import sqlalchemy as sa

_OWN_CONNECTION = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}


def own_engine(source: sa.URL | sa.Engine) -> sa.Engine:
    """On psycopg, in autocommit mode, with a pool that nothing else draws on."""
    url = source.url if isinstance(source, sa.Engine) else source
    url = url.difference_update_query(["schema"])
    settings = {key: value for key, value in _OWN_CONNECTION.items() if key not in url.query}
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={**settings, "prepare_threshold": None},
        isolation_level="AUTOCOMMIT",
        pool_use_lifo=True,
        hide_parameters=True,
    )
