"""The local archive of transcripts: exact bytes, who captured them, and their retention and deletion."""

from seshmagic.source.archive.service import Archive

__all__ = ["Archive"]
