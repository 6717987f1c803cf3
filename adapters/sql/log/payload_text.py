"""A stored payload as text, for exports and archive files."""

from base64 import b64decode, b64encode

from ....domain.chain import SALT_BYTES
from .keyring import PREFIX, is_encrypted


def payload_to_text(payload: bytes) -> tuple[str] | tuple[str, str]:
    """An encrypted one in Base64, and a plain one as its salt in hex and its JSON."""
    if is_encrypted(payload):
        return (b64encode(payload[len(PREFIX) :]).decode(),)
    return payload[:SALT_BYTES].hex(), payload[SALT_BYTES:].decode()


def payload_from_text(*parts: str) -> bytes:
    if len(parts) == 1:
        return PREFIX + b64decode(parts[0], validate=True)
    salt, json = bytes.fromhex(parts[0]), parts[1]
    if len(salt) != SALT_BYTES:
        raise ValueError("Its salt has the wrong length.")
    return salt + json.encode()
