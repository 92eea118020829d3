"""The hashes. An event's covers its predecessor's, its place, its header and the digest of its salted body."""

from hashlib import sha256

from hermes_gw.core.ids import random_bytes

SALT_BYTES = 16
"""The salt lies with the body and is erased with it, so that the digest that remains confirms no guess."""


def salted(body: bytes) -> bytes:
    return random_bytes() + body


def link(
    previous: bytes, stream: str, version: int, at: int, size: int, body_digest: bytes | None, header: bytes
) -> bytes:
    place = f"{stream}\0{version}\0{at}\0{size}\0".encode()
    return sha256(b"".join((previous, place, body_digest or b"-" * 16, header))).digest()
