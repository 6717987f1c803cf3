"""The file of API tokens for a console that runs by itself. It holds their digests, never the tokens."""

import os
import secrets
import tomllib
from hashlib import sha256
from pathlib import Path

import tomli_w

from ...domain.errors import InvalidArgument
from .access import User


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def read_tokens(path: Path) -> dict[str, User]:
    """Users by the digest of their token."""
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidArgument(f"{path} is not a file of tokens: {error}. `rerun-ledger token` writes one.") from None
    users = {}
    for name, entry in entries.items():
        match entry:
            case {"role": str(role), "sha256": str(hashed)} if len(hashed) == 64:
                users[hashed.lower()] = User(name, role)
            case _:
                raise InvalidArgument(f"In {path}, {name!r} needs a `role` and a `sha256` of 64 digits.")
    return users


def add_token(path: Path, user: User) -> str:
    """Returns a new token, which replaces any that the name had."""
    users, token = read_tokens(path) if path.exists() else {}, new_secret()
    users[digest(token)] = user
    entries = {each.name: {"role": each.role.value, "sha256": hashed} for hashed, each in users.items()}
    draft = path.with_name(f"{path.name}.{os.getpid()}.new")
    draft.write_text(tomli_w.dumps(entries), encoding="utf-8")
    draft.replace(path)
    return token
