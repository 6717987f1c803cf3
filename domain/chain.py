"""Tamper evidence: the hash of each event, and the digest of its payload. Both are stored format."""

from hashlib import sha256

GENESIS = bytes(32)
SALT_BYTES = 16
CODEC = "json"


def event_hash(
    previous: bytes, ledger_id: bytes, position: int, stream: str, version: int, name: str, state: bytes
) -> bytes:
    """Covers the hash before it and every hashed column, with lengths so that no two rows frame alike."""
    stream_bytes, name_bytes = stream.encode(), name.encode()
    return sha256(
        b"%b%b:%d:%d:%d:%d:%b%b%b"
        % (
            previous,
            ledger_id,
            position,
            version,
            len(stream_bytes),
            len(name_bytes),
            stream_bytes,
            name_bytes,
            state,
        )
    ).digest()


def payload_digest(salted: bytes) -> str:
    """`salted` is a random salt and then the payload. Once both are erased, the digest reveals nothing."""
    return f"{CODEC}:{sha256(salted).hexdigest()[:32]}"
