"""Turns a run's evidence into its inventory. Pure: it reads no clock, and claim order changes nothing."""

from seshmagic.inventory.resolver.claims import InvalidEvidence
from seshmagic.inventory.resolver.resolution import RESOLVER_VERSION, Resolution, resolve

__all__ = ["RESOLVER_VERSION", "InvalidEvidence", "Resolution", "resolve"]
