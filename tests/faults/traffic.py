"""Those who use the hub meanwhile: our producers, a stock installation, admins and a reader."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count, cycle
from pathlib import Path

import httpx

from tests.faults.producer import some_length, whole_text
from tests.faults.relay import Version
from tests.support import wire
from tests.support.installation import PROGRAM

_CHECKOUT = Path(__file__).parents[2]
SPARED = "spared"
"""The source of which nothing is deleted."""


class Producer:
    def __init__(self, name, seed, environment, directory, release):
        self.release = release
        self.name, self._seed, self._lives = name, f"{seed}/{name}", count()
        self.environment = environment | {
            "PATH": os.defpath,
            "HOME": str(directory),
            "SESHMAGIC_SOURCE": name,
        }
        self.home = Path(environment["SESHMAGIC_HOME"])
        self.files, self._said, self._errors = (directory / each for each in ("files", "said", "errors"))
        self.files.mkdir(parents=True)
        self.start()

    def start(self):
        command = [
            sys.executable,
            "-m",
            "tests.faults.producer",
            self._seed,
            str(next(self._lives)),
            self.files,
        ]
        environment = self.environment | (self.release.environment if self.release else {})
        checkout = self.release.directory if self.release else _CHECKOUT
        with self._said.open("a") as said, self._errors.open("a") as errors:
            self._process = subprocess.Popen(
                command, env=environment, cwd=checkout, stdout=said, stderr=errors
            )

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def killed(self):
        self.assert_alive()
        self.kill()
        yield
        self.start()

    def assert_alive(self):
        assert self._process.poll() is None, f"{self.name} ended by itself:\n{self._errors.read_text()}"

    def acknowledged(self):
        return [json.loads(line) for line in self._said.read_text().splitlines()]

    def finish(self):
        for arguments in (["sync"], ["push", self.files]):
            done = subprocess.run(
                [*PROGRAM, *arguments], env=self.environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr


class Actor:
    """Repeats `step` in a thread, which keeps what went wrong. A step that has begun is finished."""

    def __init__(self, relay, token, seed, stack):
        self.relay, self.dice = relay, random.Random(f"{seed}/{type(self).__name__}")
        headers = {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(
            base_url=relay.url, headers=headers, timeout=120, verify=False, trust_env=False
        )
        stack.callback(self.http.close)
        self._stopping, self._failure = threading.Event(), None
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        stack.callback(self._stopping.set)
        self._thread.start()

    def _repeat(self):
        try:
            while not self._stopping.wait(self.PAUSE_SECONDS):
                self.step()
        except BaseException as error:
            self._failure = error

    def assert_alive(self):
        if self._failure:
            raise self._failure

    def finish(self):
        self._stopping.set()
        self._thread.join()
        self.assert_alive()

    def insist(self, send, *arguments, **options):
        """The first answer that is no outage."""
        while True:
            with suppress(httpx.TransportError):
                reply = send(*arguments, **options)
                if reply.status_code < 500 and reply.status_code != 429:
                    return reply
            time.sleep(0.1)


class Stock(Actor):
    """Never sends again what was acknowledged, so whatever the hub loses stays lost."""

    PAUSE_SECONDS = 0.1

    def __init__(self, *arguments):
        self._installation, self.published = wire.Installation("stock"), []
        super().__init__(*arguments)

    def step(self):
        dice, name = self.dice, len(self.published) // 5
        facts = [
            wire.node(wire.ref(f"s{number}", source="stock")) for number in range(dice.choice([2, 9, 120]))
        ]
        snapshot = self._installation.snapshot(f"run-{name}", facts)
        *operations, publish = snapshot.operations()
        if len(facts) > 100:
            body = {"operations": [{"operation": name, "body": body} for name, body in operations]}
            results = self.insist(self.http.post, "/v1/inventory/batch", json=body).json()["results"]
            assert all(result["status"] < 300 for result in results), results
        else:
            for operation in operations:
                self.insist(wire.send, self.http, *operation).raise_for_status()
        assert self.insist(wire.send, self.http, *publish).json() in ("published", "already_published")
        self.published.append(snapshot)
        session = f"stock-{name}"
        body = wire.envelope(session, whole_text(session)[: some_length(dice, session)].decode())
        assert self.insist(wire.upload, self.http, body, "stock").status_code in (200, 410)


class Admin(Actor):
    """Deletes and erases what has just arrived, so that retries race with it."""

    PAUSE_SECONDS = 1.5

    def step(self):
        if recent := [version for version in list(self.relay.stored)[-10:] if version.source != SPARED]:
            version = self.dice.choice(recent)
            if self.dice.random() < 0.3:
                reply = self.insist(self.http.delete, f"/v1/sessions/{version.session}?harness=claude")
            else:
                reply = self.insist(self.http.delete, "/v1/transcripts", params=naming(version))
            reply.raise_for_status()


class Restorer(Actor):
    """Restores some deletions and purges others, and then tries to undo either."""

    PAUSE_SECONDS = 2.5

    def __init__(self, *arguments):
        self.purged, self._verdicts = set(), cycle([self._restore, self._purge])
        super().__init__(*arguments)

    def step(self):
        listed = self.insist(self.http.get, "/v1/deletions?limit=20").raise_for_status().json()["items"]
        named = {
            Version(each["source_instance_id"], each["session_id"], each["content_hash"]): each["id"]
            for each in listed
        }
        assert named.keys().isdisjoint(self.purged | self.relay.restored)
        if arrived := [version for version in named if version in self.relay.stored]:
            version = self.dice.choice(arrived)
            next(self._verdicts)(version, named[version])

    def _restore(self, version, number):
        self.relay.restoring.add(version)
        self._settle("restore", number)
        self.relay.restored.add(version)
        assert not self._settle("purge", number)
        self.insist(self.http.delete, "/v1/transcripts", params=naming(version)).raise_for_status()

    def _purge(self, version, number):
        self._settle("purge", number)
        self.relay.deleted.add(version)
        self.purged.add(version)
        assert not self._settle("restore", number)

    def _settle(self, verdict, number):
        reply = self.insist(self.http.post, f"/v1/deletions/{verdict}", json={"ids": [number]})
        return reply.raise_for_status().json()["settled"]


class Reader(Actor):
    PAUSE_SECONDS = 0.1
    revisions_read = bodies_read = 0

    def step(self):
        if runs := self.insist(self.http.get, "/v1/workflow-runs?limit=6").json()["items"]:
            run = self.dice.choice(runs)
            self.revision(run["source_instance_id"], run["execution_id"])
            self.revisions_read += 1
        if stored := list(self.relay.stored):
            self.body(self.dice.choice(stored[-10:] if self.dice.random() < 0.7 else stored))
            self.bodies_read += 1

    def revision(self, source, execution, **query):
        """The header and records of a revision, by default the head, which must be whole."""
        records = []
        while True:
            path = f"/v1/workflow-runs/{source}/{execution}/sessions"
            page = self.insist(self.http.get, path, params=query | {"limit": 50}).raise_for_status().json()
            header, records = page["revision"], records + page["records"]
            assert query.get("revision_id") in (None, header["revision_id"])
            if page["next_after"] is None:
                break
            query = {"revision_id": header["revision_id"], "after": page["next_after"]}
        ids = {record["record_id"] for record in records}
        assert len(ids) == len(records) == header["expected_record_count"], f"{header} is partial"
        return header, records

    def body(self, version):
        """Whether it is served. It must be whole if so, and absent only if somebody deleted it."""
        relay = self.relay
        deleted, was_restored = relay.deleted & {version, version.session}, version in relay.restored
        reply = self.insist(self.http.get, "/v1/transcripts/raw", params=naming(version))
        if reply.is_success:
            assert not relay.is_deleted(version, deleted), f"{version} is back"
            assert wire.hash_of(wire.envelope(version.session, reply.text)) == version.content_hash
        else:
            is_doomed = version.session in relay.doomed or (version in relay.doomed and not was_restored)
            assert is_doomed, f"{version} is lost: {reply.text}"
        return reply.is_success


def naming(version):
    return wire.identity(version.session, version.source, content_hash=version.content_hash)
