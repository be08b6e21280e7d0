"""Pages that were served a moment ago, such as one that many people have open."""

from cachetools import TTLCache

from seshmagic.protocol.limits import KIB, MIB


def recent_pages() -> TTLCache[object, bytes]:
    return TTLCache(64 * MIB, ttl=60, getsizeof=lambda page: len(page) + KIB)
