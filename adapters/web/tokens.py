"""The file of API tokens for a console that runs by itself. It holds their digests, never the tokens."""

import os
import secrets
import tomllib
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import tomli_w

from ...domain.errors import InvalidArgument, nearest_or_all
from .access import User

_SCOPE_KEYS = ("flows", "labels")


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
    users: dict[str, User] = {}
    for name, entry in entries.items():
        try:
            hashed, user = _user_in(name, entry)
        except InvalidArgument as error:
            raise InvalidArgument(f"In {path}, {name!r} {error}") from None
        if users.setdefault(hashed, user) is not user:
            raise InvalidArgument(f"In {path}, {name!r} has the token of {users[hashed].name!r}. Make it a new one.")
    return users


def _user_in(name: str, entry: object) -> tuple[str, User]:
    match entry:
        case {"role": str(role), "sha256": str(hashed), **scope} if len(hashed) == 64:
            for key in scope.keys() - _SCOPE_KEYS:  # A misspelt limit would be no limit.
                hint = nearest_or_all(str(key), ("role", "sha256", *_SCOPE_KEYS))
                raise InvalidArgument(f"has the unknown key {key!r}.{hint}")
            try:
                return hashed.lower(), User(name, role, **cast(dict[str, Any], scope))
            except InvalidArgument as error:
                raise InvalidArgument(f"is not valid: {error}") from None
    raise InvalidArgument("needs a `role` and a `sha256` of 64 digits.")


def _entry_of(user: User, hashed: str) -> dict[str, object]:
    scope = {key: value for key in _SCOPE_KEYS if (value := getattr(user, key)) is not None}
    return {"role": user.role.value, "sha256": hashed, **scope}


def add_token(path: Path, user: User) -> str:
    """Returns a new token, which replaces any that the name had."""
    users, token = read_tokens(path) if path.exists() else {}, new_secret()
    users[digest(token)] = user
    entries = {each.name: _entry_of(each, hashed) for hashed, each in users.items()}
    draft = path.with_name(f"{path.name}.{os.getpid()}.new")
    draft.write_text(tomli_w.dumps(entries), encoding="utf-8")
    draft.replace(path)
    return token
