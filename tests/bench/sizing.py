"""One hub taken to 40 GB from 306 sources: what a GB and each main read cost as it grows.

It runs only by name, and needs 25 GB of disk and an hour. It counts CPU time, so the machine may be busy.
With `BENCH_DIRECTORY` set, the hub is kept there, and the next run goes on where this one stopped.

Generating text is slow, so each source sends a third of one of three corpora, rewritten: every id is new,
so that nothing deduplicates, about a tenth of the vocabulary is new, and the dates advance through a year.
"""

import json
import os
import re
import resource
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from itertools import cycle
from pathlib import Path

import psutil

from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from tests.bench.growth import send_growth
from tests.bench.harness import Bench, BenchHub, peak_memory
from tests.support.installation import Installation, scratch_installation, wait_for
from tests.support.postgres import fetch_value

_SEEDS, _PARTS = (1, 7, 12), 3
SOURCES_PER_ROUND = len(_SEEDS) * _PARTS
_ROUNDS, _ROUNDS_WITH_READS = 34, {1, 3, 9, 17, 26, 34}
_GROWING = "total", "usage", "tools", "sources", "status"
"""These add up a growing hub, so they have no target."""
_LAST_CORPUS_DAY = date(2026, 8, 2)
_WAL = "SELECT (pg_current_wal_lsn() - '0/0')::bigint"
_STORED = "SELECT sum(size_bytes)::bigint FROM versions"
# No JSON holds these bytes. They mark where a source's number and its dates go.
_NUMBER, _DATE = b"\1", b"\2"
_ID_PREFIXES = b"msg_01", b"req_011C", b"toolu_01", b':"call_', b"agent-a", b'"agentId":"a'
_RENAMED_SYLLABLES = b"pra", b"pru", b"stu", b"tro", b"zyxquorvat"


def run(bench: Bench):
    rounds, figures = bench.size(_ROUNDS, 2), []
    with kept_hub() as hub:
        parts = corpus_parts(bench)
        for number in range(rounds_sent(hub) + 1, rounds + 1):
            figures.append(send_round(hub, parts, number))
            if number in _ROUNDS_WITH_READS:
                figures[-1] |= {f"{name}, ms": read_cpu_ms(hub, each) for name, each in reads(hub).items()}
            print(f"  round {number}:", json.dumps({name: round(n, 2) for name, n in figures[-1].items()}))
    for name in figures[-1] if figures else ():
        measured = [each[name] for each in figures if name in each]
        if not name.startswith(_GROWING):
            bench.report(name, measured[-1], measured[0], "", at_most=2 if name.endswith("ms") else 1.5)


@contextmanager
def kept_hub():
    kept = os.environ.get("BENCH_DIRECTORY")
    with closing(Installation(Path(kept))) if kept else scratch_installation() as installation:
        serving = installation.serve(SESHMAGIC_WORKERS="")
        saved = installation.directory / "token"
        if not saved.exists():
            saved.write_text(serving.admin_token)
        with installation.database() as url:
            yield BenchHub(installation, serving.url, saved.read_text(), url, serving.process.pid)


def get(hub, path):
    return json.loads(hub.request("GET", path))


def rounds_sent(hub):
    sources = [each["source_instance_id"] for each in get(hub, "/v1/sources")["items"]]
    return -(-len(set(sources) - {"bench"}) // SOURCES_PER_ROUND)


def corpus_parts(bench, seeds=_SEEDS):
    """For each source of a round, the marked path and content of each of its files, and their dates."""
    parts = []
    for seed in seeds:
        directory, truth = Bench(bench.quick, seed).corpus(bench.size(1000, 20))
        families = {}
        for each in truth["sessions"]:
            text = _marked((directory / each["path"]).read_bytes())
            file = _marked(each["path"].encode()), text, set(re.findall(_DATE + b"(.{10})", text))
            families.setdefault(each["parent_id"] or each["session_id"], []).append(file)
        for part in range(_PARTS):
            parts.append([file for files in list(families.values())[part::_PARTS] for file in files])
    return parts


def _marked(text):
    text = re.sub(rb"-4[0-9a-f]{3}-(?=[89ab])", b"-4" + _NUMBER + b"-", text)
    for start in _ID_PREFIXES + _RENAMED_SYLLABLES:
        text = text.replace(start, start + _NUMBER)
    return text.replace(b'"timestamp":"', b'"timestamp":"' + _DATE)


def send_source(hub, files, number, token):
    """Write one source's files, push them and remove them. Gives their bytes."""
    home, size = hub.installation.directory / f"source-{number}", 0
    days_ago = max(0, _ROUNDS * SOURCES_PER_ROUND - number)
    shift = datetime.now(UTC).date() - _LAST_CORPUS_DAY - timedelta(days_ago)
    for marked_path, text, days in files:
        for day in days:
            text = text.replace(_DATE + day, str(date.fromisoformat(day.decode()) + shift).encode())
        path = home / marked_path.replace(_NUMBER, b"%03x" % number).decode()
        path.parent.mkdir(parents=True, exist_ok=True)
        size += path.write_bytes(text.replace(_NUMBER, b"%03x" % number))
    _push(hub, home, token)
    shutil.rmtree(home)
    return size


def _push(hub, home, token):
    login = {"SESHMAGIC_URL": hub.url, "SESHMAGIC_TOKEN": token, "SESHMAGIC_SOURCE": home.name}
    hub.installation.output("push", "--yes", HOME=str(home), **login)


def source_token(hub, number):
    login = {"SESHMAGIC_URL": hub.url, "SESHMAGIC_TOKEN": hub.token}
    scopes = "--scope", "capture", "--scope", "inventory", "--scope", "read", "--scope", "raw"
    return hub.installation.output("token", "create", "--source", f"source-{number}", *scopes, **login)


def settle(hub):
    # Asking the hub would add the cost of `/status` to that of the push.
    while fetch_value(hub.database_url, "SELECT EXISTS (SELECT FROM jobs)"):
        time.sleep(1)


def send_round(hub, parts, number):
    numbers = range((number - 1) * SOURCES_PER_ROUND, number * SOURCES_PER_ROUND)
    tokens = [source_token(hub, each) for each in numbers]

    def counters():
        return {
            "hub CPU, s": _family_cpu(psutil.Process(hub.pid)),
            "PostgreSQL CPU, s": _family_cpu(_postmaster(hub), "postgres"),
            "sender CPU, s": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
            "database, MB": hub.stored_bytes() / 1e6,
            "WAL, MB": fetch_value(hub.database_url, _WAL) / 1e6,
        }

    sessions, before = get(hub, "/status")["sessions"], counters()
    with peak_memory(hub.pid) as memory, ThreadPoolExecutor(2) as senders:
        gigabytes = sum(senders.map(send_source, cycle([hub]), parts, numbers, tokens)) / 1e9
        settle(hub)
    after = counters()
    assert get(hub, "/status")["sessions"] == sessions + sum(map(len, parts))
    return {
        "total GB": fetch_value(hub.database_url, _STORED) / 1e9,
        "total database GB": after["database, MB"] / 1000,
        **{f"{name} a GB": (after[name] - before[name]) / gigabytes for name in after},
        "peak memory, MiB": max(memory),
    }


def _postmaster(hub):
    return psutil.Process(
        int(fetch_value(hub.database_url, "SELECT pg_read_file('postmaster.pid')").split()[0])
    )


def _family_cpu(head, program="python"):
    """CPU seconds of the processes of one program, with those that have ended."""
    seconds = 0
    for each in head, *head.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4]) if program in each.name() else 0
    return seconds


def reads(hub):
    """The requests of each main read. The last is an append."""
    sessions = get(hub, "/v1/sessions/search?limit=200")["items"]
    search, month_ago = "/v1/sessions/search?limit=20&q=", datetime.now(UTC).date() - timedelta(30)
    rare = (f"{search}zyxquorvat{number:03x}" for number in range(SOURCES_PER_ROUND))
    paths = {
        "50 sessions": "/v1/sessions/search?limit=50",
        "search, common word": search + "error",
        "search, word in 1 of 500": search + "vorplexidun",
        "search, rare word": next(path for path in rare if get(hub, path)["items"]),
        "search, common phrase": search + "%22raise+ValueError%22",
        "usage by day and model": "/v1/usage?group_by=day,model",
        "usage by source, 30 days": f"/v1/usage?group_by=source&since={month_ago}",
        "tools": "/v1/tools",
        "actions": "/v1/actions?kind=command&limit=50",
        "sources": "/v1/sources",
        "report": "/v1/audit/report",
        "status": "/status",
    }
    unread = cycle(f"/v1/sessions/{each['session_id']}/events?limit=100" for each in sessions)
    return {name: lambda path=path: hub.request("GET", path) for name, path in paths.items()} | {
        "unread events": lambda: hub.request("GET", next(unread)),
        "append": _appender(hub),
    }


def _appender(hub):
    """Adds a line of 1 KB to one session, and finds it."""
    session_id, lines, receipts = str(uuid.uuid4()), [], [None]
    client = HubClient(Login(hub.url, hub.token))

    def append():
        word = uuid.uuid4().hex
        message = {"role": "user", "content": f"{word} " + "more text " * 90}
        lines.append(json.dumps({"type": "user", "uuid": word, "message": message}) + "\n")
        receipts.append(send_growth(client, session_id, "".join(lines), receipts[-1]))
        wait_for(lambda: get(hub, f"/v1/sessions/search?q={word}")["items"])

    return append


def read_cpu_ms(hub, read):
    """Of the hub and its connections, without PostgreSQL's background work."""
    postmaster = _postmaster(hub)

    def cpu_seconds():
        listed = "SELECT array_agg(pid) FROM pg_stat_activity WHERE backend_type = 'client backend'"
        pids = fetch_value(hub.database_url, listed + " AND pid <> pg_backend_pid()")
        backends = {each.pid: sum(each.cpu_times()[:2]) for each in postmaster.children() if each.pid in pids}
        return backends | {hub.pid: _family_cpu(psutil.Process(hub.pid))}

    read()
    before, count, deadline = cpu_seconds(), 0, time.monotonic() + 2
    while count < 200 and time.monotonic() < deadline:
        read()
        count += 1
    return 1000 * sum(seconds - before.get(pid, 0) for pid, seconds in cpu_seconds().items()) / count
