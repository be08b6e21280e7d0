"""The audit log on the wire."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from seshmagic.protocol.ids import Count, ShortId

Fault = Literal["bad_signature", "key_changed", "new_epoch", "shortened", "forked", "rewritten", "withheld"]
"""What a witness can find wrong with a log."""


class Reader(Struct):
    """One token's reads of one session's text."""

    token_id: str
    token_name: str | None
    harness: str
    session_id: str
    first_at: datetime
    last_at: datetime


class WitnessReport(Struct, forbid_unknown_fields=True):
    """`epoch` and `size` are those of the newest checkpoint that the witness trusts."""

    name: ShortId
    epoch: Annotated[int, Meta(ge=1, lt=2**31)]
    size: Count
    fault: Fault | None = None


class Witness(Struct):
    name: str
    token_id: str
    epoch: int
    size: int
    fault: Fault | None
    checked_at: datetime
