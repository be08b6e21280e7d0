"""Delivery of revisions, transcripts and deletions to a hub, and of the hub's deletions back."""

from seshmagic.source.replication.service import Replication

__all__ = ["Replication"]
