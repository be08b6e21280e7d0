"""A tenant's risk rules: the built-in ones as it has set them, and its own patterns."""

from hashlib import sha256
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, select

from seshmagic.actions.extraction import EXTRACTOR_VERSION
from seshmagic.harnesses.reading import READER_VERSION
from seshmagic.hub.core.database import Tx
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.schema import risk_rules
from seshmagic.protocol.actions import RULES, RiskRule

_STORED = select(risk_rules).where(risk_rules.c.tenant_id == bindparam("tenant")).order_by(risk_rules.c.name)


class RiskRules(NamedTuple):
    """A rule that is off is still extracted, and only hidden, so that turning it on again is instant."""

    by_name: dict[str, RiskRule]

    @property
    def patterns(self) -> dict[str, str]:
        return {name: rule.pattern for name, rule in self.by_name.items() if rule.pattern}

    @property
    def extracted_by(self) -> int:
        """Differs whenever the facts of the same bytes may."""
        described = msgspec.json.encode((EXTRACTOR_VERSION, READER_VERSION, self.patterns))
        return int.from_bytes(sha256(described).digest()[:8], signed=True)


async def risk_rules_of(tx: Tx, key: Key, tenant_id: int) -> RiskRules:
    rules = {
        name: RiskRule(name=name, **rule._asdict(), is_enabled=True, is_built_in=True)
        for name, rule in RULES.items()
    }
    for row in await tx.execute(_STORED, {"tenant": tenant_id}):
        if row.sealed_pattern:
            rules[row.name] = RiskRule(
                name=row.name,
                severity=row.severity,
                description="Matches a pattern of this tenant",
                is_enabled=row.is_enabled,
                is_built_in=False,
                pattern=open_pattern(key, row.name, row.sealed_pattern),
            )
        elif row.name in rules:
            rules[row.name].is_enabled = row.is_enabled
    return RiskRules(rules)


def seal_pattern(key: Key, name: str, pattern: str) -> bytes:
    return key.seal(pattern.encode(), _identity(name))


def open_pattern(key: Key, name: str, sealed: bytes) -> str:
    return key.open(sealed, _identity(name)).decode()


def _identity(name: str) -> bytes:
    return b"risk rule" + name.encode()
