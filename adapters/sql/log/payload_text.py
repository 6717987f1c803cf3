"""A stored payload as text, for exports and archive files."""

from base64 import b64decode, b64encode

from ....domain.chain import SALT_BYTES
from .keyring import PREFIX, is_encrypted


def payload_to_text(payload: bytes) -> tuple[str] | tuple[str, str]:
    """An encrypted one in Base64, and a plain one as its salt in hex and its JSON."""
    if is_encrypted(payload):
        return (b64encode(payload[len(PREFIX) :]).decode(),)
    return payload[:SALT_BYTES].hex(), payload[SALT_BYTES:].decode()


def payload_from_text(first: str, json: str | None = None) -> bytes:
    if json is None:
        return PREFIX + b64decode(first, validate=True)
    if len(salt := bytes.fromhex(first)) != SALT_BYTES:
        raise ValueError("Its salt has the wrong length.")
    return salt + json.encode()
