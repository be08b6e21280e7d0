"""Beside agentsview, on one corpus: a push, its size, searches, lists, pages, totals and an append."""

from tests.bench import dollars, searchable, session_reads
from tests.bench.harness import Bench, default_hub, find_wrk
from tests.bench.peer import find_peer, fresh_peer


def run(bench: Bench):
    find_peer(), find_wrk()
    with default_hub() as hub, fresh_peer(hub.installation.home) as peer:
        truth = bench.place_corpus(hub.installation.home, bench.size(1000, 120))
        peer_seconds = searchable.compare_pushes(bench, hub, peer)
        searchable.check_answers(hub, truth)
        hub.settle()
        with peer.serving() as server:
            session_reads.compare_reads(bench, hub, server, truth)
            searchable.compare_searches(bench, hub, server)
            dollars.compare_totals(bench, hub, server, truth)
        searchable.compare_appends(bench, hub, peer)
        dollars.compare_routes(bench, hub, truth)
    seconds = searchable.push_with_secrets(bench)
    bench.report("until searchable, with secrets", seconds, peer_seconds, "s", at_most=1 / 15)
