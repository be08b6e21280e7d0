"""Rules that a tenant adds for a secret that the built-in rules missed."""

from msgspec import Struct

from seshmagic.protocol.errors import Malformed


class CustomRule(Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    is_pattern: bool = False

    def __post_init__(self) -> None:
        if not self.text:
            raise Malformed("rule: must not be empty")
