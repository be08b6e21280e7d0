"""A run's way from a source to the hub: whole, then as a revision that changes little."""

import time
from itertools import count

import msgspec

from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from seshmagic.source import Settings, Source
from tests.bench.harness import Bench, default_hub
from tests.source.replication.evidence import add_members, local_facts

_SECONDS_ALLOWED = 3


def run(bench: Bench):
    numbers = count()
    with default_hub() as hub:
        settings = Settings(replication_store_url=hub.url, replication_write_token=hub.token)

        def replicate(records):
            """Seconds for the whole run, and then for a revision that adds two records."""
            with Source(hub.installation.directory / f"source-{next(numbers)}", settings) as source:
                add_members(source, "run", range(records // 2))
                whole = deliver(source, records)
                add_members(source, "run", ["late"])
                growth = deliver(source, 2)
                check_reads_back(hub, source)
            return whole, growth

        replicate(100)
        small, growth = replicate(10_000)
        bench.report("10,000 records, until published", small, _SECONDS_ALLOWED, "s", at_most=1)
        bench.report("then a revision with 2 more, against the whole", growth, small, "s", at_most=1)
        if not bench.quick:
            large, _ = replicate(100_000)
            bench.report("per record at 100,000, against 10,000", large * 10, small * 100, "µs", at_most=1.5)


def deliver(source, new_records):
    started = time.perf_counter()
    backlog = source.replication.deliver()
    seconds = time.perf_counter() - started
    assert backlog.empty, backlog.lines()
    assert (backlog.sent.revisions, backlog.sent.records) == (1, new_records)
    return seconds


def check_reads_back(hub, source):
    with HubClient(Login(hub.url, hub.token)) as client:
        records = client.runs.records(source.run("run"))
        assert [msgspec.json.encode(record.fact.payload) for record in records] == local_facts(source, "run")
