"""Ten times the transcripts, the records and the tenants, each beside the same work at one time."""

import json
import random
import statistics

from tests.bench.batched_records import publish
from tests.bench.harness import Bench, default_hub, peak_memory, timed, wrk
from tests.bench.runs import SOURCE, MadeUpRun
from tests.bench.searchable import check_answers, push
from tests.bench.single_records import ROUTE, TEMPLATE

_COST, _LATENCY, _MEMORY = 1.5, 2, 1.5
_READS = 200
_SOURCES_PER_TENANT = 5


def run(bench: Bench):
    for measure, size in (
        (transcripts, bench.size(1000, 20)),
        (records, bench.size(100_000, 5000)),
        (tenants, bench.size(4, 1)),
    ):
        small, large = measure(bench, size), measure(bench, size * bench.size(10, 2))
        for (work, unit, at_most), figure in large.items():
            bench.report(work, figure, small[work, unit, at_most], unit, at_most=at_most)


def transcripts(bench, sessions):
    with default_hub() as hub:
        truth = bench.place_corpus(hub.installation.home, sessions)
        with peak_memory(hub.pid) as memory:
            seconds = timed(push, hub)
        check_answers(hub, truth)
        hub.settle()
        megabytes = truth["totals"]["bytes"] / 1e6
        chosen = random.Random(bench.seed).sample(truth["sessions"], bench.size(_READS, 10))
        pages = {
            "unread events": [f"/v1/sessions/{each['session_id']}/events?limit=100" for each in chosen],
            "50 sessions": ["/v1/sessions/search?limit=50"] * _READS,
            "a search for a common word": ["/v1/sessions/search?limit=20&q=error"] * _READS,
            "a search for a rare word": ["/v1/sessions/search?limit=20&q=zyxquorvat"] * _READS,
        }
        return {
            ("a MB of transcripts, until searchable", "ms", _COST): 1000 * seconds / megabytes,
            ("  stored", "MB", _COST): hub.stored_bytes() / 1e6 / megabytes,
            ("  peak memory", "MiB", _MEMORY): max(memory),
            **{
                (f"  a page of {name}", "ms", _LATENCY): hub.median_ms(paths) for name, paths in pages.items()
            },
        }


def records(bench, count):
    runs = [MadeUpRun(number, 5000) for number in range(count // 5000)]
    with default_hub() as hub:
        with peak_memory(hub.pid) as memory:
            rates = [publish(hub, runs[start : start + 20]) for start in range(0, len(runs), 20)]
        chosen = random.Random(bench.seed).choices(runs, k=_READS)
        pages = [f"{each.page_path}&after={index}" for index, each in enumerate(chosen)]
        return {
            ("a record in a batch, until published", "µs", _COST): 1e6 / statistics.harmonic_mean(rates),
            ("  peak memory", "MiB", _MEMORY): max(memory),
            ("  a page of 500 records", "ms", _LATENCY): hub.median_ms(pages),
        }


def tenants(bench, count):
    with default_hub() as hub:
        senders = hub.installation.directory / "senders"
        with senders.open("w") as file:
            for tenant in (f"tenant-{number}" for number in range(count)):
                hub.installation.output("tenant", "create", tenant)
                token = hub.installation.output("token", "create", "--tenant", tenant, "--scope", "inventory")
                for number in range(_SOURCES_PER_TENANT):
                    print(
                        token.strip(), TEMPLATE.replace(json.dumps(SOURCE), f'"source-{number}"'), file=file
                    )
        load = {"token": hub.token, "connections": 64, "seconds": bench.size(3, 1)}
        rates = [wrk(hub.url + ROUTE, "new_records", senders, turn * 10**9, **load) for turn in (1, 2, 3)]
    return {
        ("a single record, with tenants and sources in turn", "µs", _COST): 1e6 / statistics.median(rates)
    }
