"""Constrained scalars of the wire. `Meta` is checked on decoding only."""

from typing import Annotated
from unicodedata import normalize

from msgspec import Meta

from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.limits import MAX_ID_CHARACTERS, MAX_SEQUENCE, MAX_SHORT_ID_CHARACTERS

ID_PATTERN = r"\A\s*+[^\s\x00][^\x00]*+\Z"
"""Not blank, and free of NUL."""
TEXT_PATTERN = r"\A[^\x00]*+\Z"
RULE_NAME_PATTERN = r"\A[a-z][a-z0-9_-]{0,63}\Z"
_DOMAIN_LABEL = r"(?:[\w-]|[^\s\x00-\x7f])++"
EMAIL_PATTERN = rf'\A[^\s\x00-\x1f@,;:<>()\[\]\\"]+@{_DOMAIN_LABEL}(?:\.{_DOMAIN_LABEL})*\Z'
"""The address alone, without the brackets, quotes or punctuation that are often copied with it."""

Id = Annotated[str, Meta(pattern=ID_PATTERN, max_length=MAX_ID_CHARACTERS)]
ShortId = Annotated[str, Meta(pattern=ID_PATTERN, max_length=MAX_SHORT_ID_CHARACTERS)]
Email = Annotated[str, Meta(pattern=EMAIL_PATTERN, max_length=254)]
"""Names a person. The hub keeps it as `normal_email` spells it."""
Text = Annotated[str, Meta(pattern=TEXT_PATTERN, max_length=8192)]
Count = Annotated[int, Meta(ge=0, le=MAX_SEQUENCE)]
HexDigest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
ContentHash = Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]


def normal_email(text: str) -> str:
    """The one spelling of an address, so that no person exists twice."""
    return normalize("NFC", text.lower())


def normal_team(text: str) -> str:
    """The one spelling of a team's name. Case counts."""
    require_visible(name := text.strip(), "the team's name")
    return normalize("NFC", name)


def require_visible(name: str, what: str) -> None:
    """Copied text can carry an invisible character, which would make a look-alike of another name."""
    if hidden := [character for character in name if not character.isprintable()]:
        raise Malformed(f"{what} has an invisible character, U+{ord(hidden[0]):04X}; type it again")
