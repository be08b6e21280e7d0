"""A rare phrase, a new redaction rule and a new extractor, beside a bare scan of the chunks on all cores.

`SCAN_SESSIONS=3000` takes three minutes and not ten, most of which go to the push.
"""

import asyncio
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from urllib.parse import quote

import asyncpg
import msgspec

from seshmagic.hub.catalog.chunks import decompress
from seshmagic.hub.catalog.streams import StoredChunk, open_excerpt
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.master_key import key_path, read_master_key
from seshmagic.redaction.prefilter import Prefilter
from tests.bench.harness import Bench, default_hub, timed
from tests.bench.searchable import push
from tests.support.postgres import fetch_value

PHRASES = ["the the to to and and", "error config the test"]
CORES = os.cpu_count()

# What `schedule_extraction` does when it finds that another release made the facts.
OUTDATE_FACTS = """
    WITH outdated AS (UPDATE readings SET extracted_by = 0)
    INSERT INTO jobs (tenant_id, kind, subject) SELECT DISTINCT tenant_id, 'extract', session_key FROM copies
"""
SHARE_OF_CHUNKS = """
    SELECT stream_id, start, stop, mark, sealed FROM chunks
    WHERE abs(uuid_hash(stream_id) % $1) = $2 ORDER BY stream_id, start
"""


def run(bench: Bench):
    sessions = bench.size(int(os.environ.get("SCAN_SESSIONS", 10_000)), 100)
    with default_hub() as hub, ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        truth = bench.place_corpus(hub.installation.home, sessions)
        push(hub)
        hub.settle()
        bare_scan(hub, pool)  # Its processes start.

        def report(work, seconds, *, parse=False):
            bench.report(work, seconds, timed(bare_scan, hub, pool, parse), "s", at_most=2)

        for phrase in PHRASES:
            # A hub's helper processes start, and compile the phrase.
            pages = search_to_the_end(hub, phrase)
            work = f'"{phrase}", {sum(map(len, pages))} hits on {len(pages)} pages'
            report(work, timed(search_to_the_end, hub, phrase))
        first, second = list(truth["planted"])[:2]
        report("`redact add` until all is scrubbed", timed(redact_add, hub, first))
        report("  with a pattern", timed(redact_add, hub, "", "--pattern", f"{second[:6]}[a-z]+"))
        assert search_to_the_end(hub, first) == search_to_the_end(hub, second) == [[]]
        hub.settle()
        tools = hub.request("GET", "/v1/tools")
        report("a raised extractor version", timed(extract_again, hub), parse=True)
        assert hub.request("GET", "/v1/tools") == tools


def search_to_the_end(hub, phrase):
    pages, path, cursor = [], "/v1/sessions/search?limit=100&q=" + quote(f'"{phrase}"'), ""
    while cursor is not None:
        page = json.loads(hub.request("GET", path + (cursor and f"&cursor={quote(cursor)}")))
        pages.append(page["items"])
        cursor = page["next_cursor"]
    return pages


def redact_add(hub, literal, *options):
    done = hub.installation.run("redact", "add", "--yes", "--json", *options, stdin=literal)
    report = json.loads(done.stdout)
    assert report["scrubbed"] and not report["progress"]["pending"]


def extract_again(hub):
    fetch_value(hub.database_url, OUTDATE_FACTS)
    while fetch_value(hub.database_url, "SELECT true FROM jobs WHERE kind = 'extract' LIMIT 1"):
        time.sleep(0.25)
    assert not fetch_value(
        hub.database_url, "SELECT true FROM readings WHERE is_counted AND extracted_by = 0"
    )


def bare_scan(hub, pool, parse=False):
    """Each core fetches its share of the chunks from PostgreSQL, where the hub's begin too."""
    master = Key(read_master_key(key_path(hub.installation.data)))
    key = Key(master.open(fetch_value(hub.database_url, "SELECT wrapped_key FROM tenants"), b"tenant key"))
    scanned_bytes = sum(pool.map(partial(_scan, hub.database_url, key, parse), range(CORES)))
    assert scanned_bytes == fetch_value(hub.database_url, "SELECT sum(length) FROM streams")


def _scan(database_url, key, parse, core):
    sought, decode = Prefilter([(b"nowhere-to-be-found", False)]), msgspec.json.Decoder().decode

    async def scan():
        connection, scanned_bytes, rest = await asyncpg.connect(database_url), 0, b""
        async with connection.transaction():
            async for row in connection.cursor(SHARE_OF_CHUNKS, CORES, core, prefetch=200):
                chunk = StoredChunk(*row)
                [(_, compressed)] = open_excerpt(key, [chunk], {}, chunk.start, chunk.stop).chunks
                scanned_bytes += len(text := decompress(compressed))
                assert not sought.scan(text)
                if parse:
                    *lines, rest = (rest + text if chunk.start else text).split(b"\n")
                    for line in lines:
                        with suppress(msgspec.DecodeError):
                            decode(line)
        await connection.close()
        return scanned_bytes

    return asyncio.run(scan())
