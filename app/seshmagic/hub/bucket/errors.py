"""Both are answered with 503: a 404, 409 or 410 would make a sender give a version up."""

from seshmagic.protocol.errors import Unavailable


class BucketDown(Unavailable):
    """The bucket cannot be reached, or refuses us."""


class LostObject(Unavailable):
    """The bucket answers, but lacks an object or holds other bytes. It may simply be the wrong bucket."""
