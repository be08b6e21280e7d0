"""Runs a seeded series of faults against a working fleet, and then holds the hub to all that it promised.

The seed fixes the faults and each actor's choices. It cannot fix how they interleave.
"""

import json
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec

from seshmagic.source import Settings, Source
from tests.faults.alerts import Offender, Receiver
from tests.faults.fleet import Disk, Fleet
from tests.faults.producer import whole_text
from tests.faults.relay import Relay, Version
from tests.faults.traffic import Admin, Producer, Reader, Restorer, Stock
from tests.source.replication.evidence import local_facts
from tests.support import wire
from tests.support.installation import wait_for

_SOURCES = 3
_AT_ONCE = 3
_STORES = ("postgres", "s3")
_PATIENCE_SECONDS = 600
"""An alert may pause for five minutes between two attempts."""


class Trial:
    def __init__(self, seed, stack, release=None):
        """With a `release`, the hub and the sources begin on its code."""
        self._seed, self._stack = seed, stack
        self._dice, self.figures = random.Random(seed), Counter()
        fleet = self._fleet = Fleet(stack, release)
        self._token = re.search(r"Admin token +(\S+)", fleet.logs())[1]
        relay = self._relay = Relay(fleet.urls, seed, stack)
        self._disk = Disk(fleet.machine.directory / "sources", stack)
        login = {"SESHMAGIC_URL": relay.url, "SESHMAGIC_TOKEN": self._token}
        self._producers = []
        for name in (f"source{number}" for number in range(_SOURCES)):
            environment = login | {"SESHMAGIC_HOME": str(self._disk.path / name)}
            self._producers.append(Producer(name, seed, environment, fleet.machine.directory / name, release))
            stack.callback(self._producers[-1].kill)
        self._actors = [actor(relay, self._token, seed, stack) for actor in (Stock, Admin, Reader)]
        self._stock, _, self._reader = self._actors
        self._receiver = None
        if not release:
            self._use_new_features()

    def _use_new_features(self):
        relay, dice = self._relay, random.Random(self._seed)
        self._receiver = Receiver(self._reader, dice, relay.violations, self._stack)
        self._actors += [actor(relay, self._token, self._seed, self._stack) for actor in (Restorer, Offender)]
        self._restorer, self._offender = self._actors[-2:]

    def upgrade_hub(self):
        self.figures["bodies acknowledged before the upgrade"] = len(self._relay.stored)
        self.figures["deletions and erasures before the upgrade"] = len(self._relay.deleted)
        self._fleet.upgrade()
        self._use_new_features()

    def upgrade_sources(self):
        for producer in self._producers:
            with producer.killed():
                producer.release = None

    def faults(self, *, slow):
        """Name -> (what it strikes, a context during which it lasts). Restarting S3 is `slow`."""
        fleet, dice = self._fleet, self._dice
        faults = {
            "node killed": ("node", lambda: fleet.killed("node", dice.randrange(2))),
            "worker killed": ("worker", lambda: fleet.killed("worker", dice.randrange(2))),
            "producer killed": ("producer", lambda: dice.choice(self._producers).killed()),
            "PostgreSQL killed": ("postgres", fleet.postgres_killed),
            "PostgreSQL backend killed": ("postgres", fleet.backend_killed),
            "Valkey killed": ("valkey", fleet.valkey.down),
            "replies dropped": ("relay", self._relay.losing_replies),
            "S3 frozen": ("s3", fleet.s3_frozen),
        }
        if self._receiver:
            faults["alert receiver down"] = "receiver", self._receiver.down
        if fleet.disk.can_fill:
            faults["database disk full"] = "postgres", fleet.database_disk_full
            faults["source disk full"] = "producer", self._disk.full
        return faults | ({"S3 killed": ("s3", fleet.s3.down)} if slow else {})

    def inflict(self, passes, on_progress=lambda: None):
        """Every fault once a pass, a few at a time. Every fourth pass has the slow ones."""
        for _ in range(passes):
            self.figures["passes"] += 1
            waiting = list(self.faults(slow=self.figures["passes"] % 4 == 0).items())
            self._dice.shuffle(waiting)
            while waiting:
                by_target = {target: (name, (target, begin)) for name, (target, begin) in reversed(waiting)}
                together = list(by_target.values())[-_AT_ONCE:]
                waiting = [fault for fault in waiting if fault not in together]
                self._await_traffic()
                self._suffer(together)
                on_progress()
        self._await_traffic()

    @property
    def fault_count(self):
        return sum(amount for name, amount in self.figures.items() if name.startswith("fault: "))

    def _suffer(self, faults):
        # They end in reverse, the stores first: without those a process refuses to start.
        with ExitStack() as lasting:
            for name, (_, begin) in sorted(faults, key=lambda fault: fault[1][0] in _STORES):
                lasting.enter_context(begin())
                self.figures[f"fault: {name}"] += 1
            time.sleep(self._dice.uniform(0.5, 2))

    def _await_traffic(self):
        """A fault that strikes an idle hub proves nothing."""
        stored, published = len(self._relay.stored), len(self._stock.published)

        def moving():
            self._assert_sound()
            started = all(producer.acknowledged() for producer in self._producers) if not published else True
            return started and len(self._relay.stored) > stored + 2 and len(self._stock.published) > published

        wait_for(moving, _PATIENCE_SECONDS)

    def _assert_sound(self):
        self._fleet.assert_all_alive()
        for each in (*self._actors, *self._producers):
            each.assert_alive()
        self._assert_no_violation()

    def _assert_no_violation(self):
        assert not self._relay.violations, "\n".join([*self._relay.violations, *self._failures_logged()])

    def _failures_logged(self):
        return re.findall(r'.*"event": "(?:request|job) failed".*', self._fleet.logs())

    def verify(self, *, hurry=False):
        """With `hurry`, the alert's pauses are cut short."""
        fleet, relay, figures = self._fleet, self._relay, self.figures
        self._assert_sound()
        for producer in self._producers:
            producer.kill()
        for actor in self._actors:
            actor.finish()
        with ThreadPoolExecutor() as threads:
            list(threads.map(Producer.finish, self._producers))
        for producer in self._producers:
            self._verify_producer(producer)
        for snapshot in self._stock.published:
            run = snapshot.header["run"].values()
            assert self._reader.revision(*run, revision_id=snapshot.id) == (snapshot.header, snapshot.records)
        served = sum(map(self._reader.body, relay.stored))
        wait_for(lambda: not fleet.value("SELECT count(*) FROM jobs"), _PATIENCE_SECONDS)
        self._verify_alerts(hurry)
        assert fleet.value("SELECT count(*) FROM versions WHERE NOT deleted") == served
        hidden = fleet.value(
            "SELECT array_agg('sha256:' || encode(content_hash, 'hex')) FROM versions WHERE deleted"
        )
        final = self._restorer.purged | {each for each in relay.stored if each.session in relay.deleted}
        assert {version.content_hash for version in final}.isdisjoint(hidden or ())
        erased = "SELECT session_key FROM tombstones WHERE content_hash IS NULL"
        assert fleet.value(f"SELECT count(*) FROM bases WHERE session_key IN ({erased})") == 0
        login = {"SESHMAGIC_URL": relay.url, "SESHMAGIC_TOKEN": self._token}
        with ThreadPoolExecutor() as threads:
            checks = [["check", "--deep"], ["audit", "verify"]]
            for done in threads.map(lambda command: fleet.machine.run(*command, **login), checks):
                assert done.returncode == 0, done.stdout + done.stderr
        assert fleet.value("SELECT count(*) FROM ledger WHERE change->>'kind' = 'recovered'") == 0
        assert not relay.violations + self._failures_logged()
        figures.update(relay.counts)
        figures["hub statements that met a full disk"] = fleet.logs().count("SQLSTATE 53100")
        figures["bodies acknowledged"], figures["bodies served"] = len(relay.stored), served
        figures["deletions and erasures"] = len(relay.deleted)
        figures["restorations"], figures["purges"] = len(relay.restored), len(self._restorer.purged)
        figures["revisions read during faults"] = self._reader.revisions_read
        figures["bodies read during faults"] = self._reader.bodies_read
        for table in ("records", "revisions", "audit_entries"):
            figures[table.replace("_", " ")] = fleet.value(f"SELECT count(*) FROM {table}")

    def _verify_alerts(self, hurry):
        def has_arrived():
            if hurry:
                self._fleet.value("UPDATE alerts SET look_at = now(), send_at = now(), paced_until = now()")
            self._assert_no_violation()
            return self._receiver.has_heard_of(self._offender.names)

        wait_for(has_arrived, _PATIENCE_SECONDS)
        self._receiver.verify(self._offender.names)
        self.figures.update(self._receiver.counts)

    def _verify_producer(self, producer):
        """What its own store acknowledged is on the hub, and what the hub deleted has left its store."""
        relay, said, facts = self._relay, producer.acknowledged(), {}

        def version_of(session, text):
            return Version(producer.name, session, wire.hash_of(wire.envelope(session, text.decode())))

        with Source(producer.home, Settings(source_instance_id=producer.name)) as source:
            for execution in (run.execution_id for run in source.journal.runs()):
                if source.journal.find(execution).head_sequence:
                    _, records = self._reader.revision(producer.name, execution)
                    on_hub = [record["fact"]["payload"] for record in records]
                    assert on_hub == [msgspec.json.decode(fact) for fact in local_facts(source, execution)]
                    facts[execution] = json.dumps(on_hub)
            for each in source.archive.catalogue.select("true"):
                version = Version(producer.name, each.native_id, each.content_hash)
                is_kept = source.archive.bodies.get(each.archive_sha256).reason is None
                # A restoration may come before or after the source has erased its copy.
                assert not is_kept if relay.is_deleted(version) else is_kept or version in relay.restored, (
                    version
                )
            withheld = {
                Version(producer.name, each.native_id, each.content_hash)
                for each in source.archive.catalogue.select(
                    "version_id IN (SELECT version_id FROM withheld_versions)"
                )
            }
        # What goes on from a deleted version stays on its source.
        assert {each.session for each in withheld} <= {
            getattr(each, "session", each) for each in relay.deleted | relay.doomed
        }
        for line in said:
            assert all(f'"p{member}"' in facts[line["execution"]] for member in line.get("members", ()))
            if "length" in line:
                version = version_of(line["session"], whole_text(line["session"])[: line["length"]])
                is_held = version in (relay.restored if line.get("deleted") else relay.stored)
                assert is_held or relay.is_deleted(version) or version in withheld, line
            self.figures["pushes acknowledged"] += "pushed" in line
            self.figures["source steps that met a full disk"] += "disk" in line
        for path in producer.files.iterdir():
            version = version_of(path.stem, path.read_bytes())
            assert version in relay.stored or relay.is_deleted(version)
