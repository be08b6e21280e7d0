"""Finds secrets in a transcript and replaces them, leaving every other byte as it was."""

from seshmagic.redaction.custom import CustomRule
from seshmagic.redaction.redactor import PLACEHOLDER, RULES_VERSION, Redacted, redact

__all__ = ["PLACEHOLDER", "RULES_VERSION", "CustomRule", "Redacted", "redact"]
