"""Ed25519 signed notes (c2sp.org/signed-note) and the checkpoints in them (c2sp.org/tlog-checkpoint)."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from seshmagic.protocol.errors import Corrupt, Malformed

_ED25519 = b"\x01"
_MAX_NOTE_CHARACTERS = 1_000_000
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_KEY = re.compile(r"([^\s+\ud800-\udfff]+)\+[0-9a-f]{8}\+([A-Za-z0-9+/]{44})")
_SIGNATURE = re.compile(rf"— ([^\s+]+) ({_BASE64})")
_FORBIDDEN = re.compile("[\x00-\x09\x0b-\x1f\ud800-\udfff]")
_CHECKPOINT = re.compile(
    r"seshmagic/[0-9a-f]{16}/epoch-([1-9][0-9]{0,8})\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n(?:.+\n)*"
)


class VerifierKey(NamedTuple):
    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> "VerifierKey":
        if (found := _KEY.fullmatch(text)) and str(key := cls(found[1], b64decode(found[2])[1:])) == text:
            return key
        raise Malformed("the key is not an Ed25519 verifier key, as 'seshmagic audit key' prints one")

    @property
    def key_id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public_key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{b64encode(_ED25519 + self.public_key).decode()}"


def public_key_of(seed: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()


def sign_note(text: str, name: str, seed: bytes) -> str:
    signature = Ed25519PrivateKey.from_private_bytes(seed).sign(text.encode())
    key_id = VerifierKey(name, public_key_of(seed)).key_id
    return f"{text}\n— {name} {b64encode(key_id + signature).decode()}\n"


def open_note(note: str, key: VerifierKey) -> str:
    """The text, if `key` signed it. Other keys' signatures are ignored, so a note may be cosigned."""
    text, blank, signatures = note.rpartition("\n\n")
    if not blank or not note.endswith("\n") or len(note) > _MAX_NOTE_CHARACTERS or _FORBIDDEN.search(note):
        raise Corrupt("the checkpoint is not a signed note")
    text, signed = text + "\n", False
    for line in signatures.split("\n")[:-1]:
        if not (found := _SIGNATURE.fullmatch(line)):
            raise Corrupt("the checkpoint is not a signed note")
        if found[1] == key.name and (signature := b64decode(found[2]))[:4] == key.key_id:
            try:
                Ed25519PublicKey.from_public_bytes(key.public_key).verify(signature[4:], text.encode())
            except InvalidSignature:
                raise Corrupt("the checkpoint was changed after it was signed") from None
            signed = True
    if not signed:
        raise Corrupt("the checkpoint is not signed by this key")
    return text


def log_id(public_key: bytes) -> str:
    return sha256(public_key).hexdigest()[:16]


def epoch_key(public_key: bytes, epoch: int) -> VerifierKey:
    """Each epoch has its own origin, since a log may never sign two histories under one."""
    return VerifierKey(f"seshmagic/{log_id(public_key)}/epoch-{epoch}", public_key)


class Checkpoint(NamedTuple):
    """A signed statement of a log's size and root hash; `note` is the statement as it travels."""

    epoch: int
    size: int
    root: bytes
    note: str

    @classmethod
    def sign(cls, epoch: int, size: int, root: bytes, seed: bytes) -> "Checkpoint":
        origin = epoch_key(public_key_of(seed), epoch).name
        text = f"{origin}\n{size}\n{b64encode(root).decode()}\n"
        return cls(epoch, size, root, sign_note(text, origin, seed))

    @classmethod
    def open(cls, note: str, public_key: bytes) -> "Checkpoint":
        """Raises `Corrupt` unless this key signed it, in any epoch."""
        text = open_note(note, VerifierKey(note.partition("\n")[0], public_key))
        if not (found := _CHECKPOINT.fullmatch(text)):
            raise Corrupt("the signed note is not a checkpoint")
        return cls(int(found[1]), int(found[2]), b64decode(found[3]), note)
