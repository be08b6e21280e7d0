"""Encrypts derived text, bound to the copy that it came from."""

from typing import Literal, TypeVar
from uuid import UUID

import msgspec

from seshmagic.hub.access.keys import Key
from seshmagic.hub.transcripts.chunking import decompress

T = TypeVar("T")
Purpose = Literal["block", "error", "link", "overview"]


def seal(key: Key, copy_key: UUID, purpose: Purpose, compressed: bytes) -> bytes:
    return key.seal(compressed, purpose.encode() + copy_key.bytes)


def unseal(key: Key, copy_key: UUID, purpose: Purpose, sealed: bytes) -> bytes:
    return decompress(key.open(sealed, purpose.encode() + copy_key.bytes))


def unseal_as(shape: type[T], key: Key, copy_key: UUID, purpose: Purpose, sealed: bytes) -> T:
    return msgspec.json.decode(unseal(key, copy_key, purpose, sealed), type=shape)


def word_secret(key: Key) -> bytes:
    return key.derive("words")
