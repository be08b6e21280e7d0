"""How confidences compare."""

from seshmagic.protocol.inventory import Confidence

STRENGTH: dict[Confidence, int] = {"conflicting": 0, "candidate": 1, "corroborated": 2, "registered": 3}
VERIFIED = frozenset({"registered", "corroborated"})
