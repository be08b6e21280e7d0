"""Reconstruction jobs: each resolves a run up to a fixed watermark, and publishes the result if it is new."""

import gc
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from seshmagic.client.file_locks import locked
from seshmagic.inventory.evidence import Evidence
from seshmagic.inventory.resolver import RESOLVER_VERSION, InvalidEvidence, resolve
from seshmagic.inventory.snapshot import Snapshot
from seshmagic.protocol.errors import Ambiguous, NotFound, Problem, Refusal
from seshmagic.protocol.inventory import Run
from seshmagic.source.database import Database
from seshmagic.source.journal import Journal, RunRow
from seshmagic.source.revisions import Revisions
from seshmagic.source.settings import PREFIX, Settings

Stage = Literal["pending", "publishing", "completed", "failed"]
FailureCode = Literal[
    "evidence_quota_exceeded", "invalid_evidence", "publication_superseded", "backfill_failed"
]

_LOCK_STRIPES = 64


class Job(Struct, frozen=True, omit_defaults=True):
    """`snapshot_id` is the job's own id, unless it found nothing new: then it names the head."""

    job_id: str
    run: Run
    stage: Stage
    evidence_watermark: int
    snapshot_id: str
    resolver_version: str
    revision: str | None
    failure_code: FailureCode | None
    failure_detail: str | None = None


class _OverQuota(Exception):
    pass


class Jobs:
    def __init__(
        self,
        database: Database,
        journal: Journal,
        revisions: Revisions,
        settings: Settings,
        clock: Callable[[], float],
        backfill: Callable[[str], object],
    ) -> None:
        self._database = database
        self._journal = journal
        self._revisions = revisions
        self._settings = settings
        self._clock = clock
        self._backfill = backfill

    def schedule(self, run: RunRow, idempotency_key: str | None, *, backfill: bool = False) -> Job:
        """Queue a job for the evidence so far. The same run and key give the same job."""
        job_id = str(uuid.uuid4())
        self._database.execute(
            "INSERT OR IGNORE INTO jobs"
            " (job_id, run_id, idempotency_key, stage, evidence_watermark, resolver_version, snapshot_id,"
            " backfill)"
            " SELECT ?1, run_id, ?2, 'pending', watermark, ?3, ?1, ?5 FROM runs WHERE run_id = ?4",
            (job_id, idempotency_key, RESOLVER_VERSION, run.run_id, backfill),
        )
        return self.keyed(run, idempotency_key) or self.find(job_id)

    def keyed(self, run: RunRow, idempotency_key: str | None) -> Job | None:
        return next(
            iter(self._select("run_id = ? AND idempotency_key = ?", run.run_id, idempotency_key)), None
        )

    def find(self, prefix: str) -> Job:
        jobs = self._select("job_id >= ?1 AND job_id < ?1 || x'ff' LIMIT 2", prefix)
        if not jobs or not prefix:
            raise NotFound(f"there is no job {prefix!r}")
        if len(jobs) > 1:
            raise Ambiguous(f"several jobs start with {prefix!r}", [{"job_id": job.job_id} for job in jobs])
        return jobs[0]

    def latest(self, run: RunRow) -> Job | None:
        return next(iter(self._select("run_id = ? ORDER BY job_number DESC LIMIT 1", run.run_id)), None)

    def failure(self, execution_id: str) -> Job | None:
        """The run's latest job, if it failed."""
        job = self.latest(self._journal.find(execution_id))
        return job if job and job.stage == "failed" else None

    def work(self, run: RunRow) -> None:
        """Finish the run's queued jobs, then resolve whatever evidence they did not reach."""
        with self.lock(run):
            # With the lock in hand, a job that says `publishing` is one whose process died.
            for job in self._select(
                "run_id = ? AND stage IN ('pending', 'publishing') ORDER BY job_number", run.run_id
            ):
                self._perform(job)
            run = self._journal.find(run.execution_id)
            if run.watermark > run.resolved_watermark and not self._bound_to_fail_again(run):
                self._perform(self.schedule(run, None))

    @contextmanager
    def lock(self, run: RunRow) -> Iterator[None]:
        """Keep other processes from resolving or pruning this run. Take it before any transaction."""
        directory = self._database.path.with_name("locks")
        directory.mkdir(mode=0o700, exist_ok=True)
        with locked(directory / f"resolve-{run.run_id % _LOCK_STRIPES}"):
            yield

    def over_quota(self, run: RunRow) -> bool:
        settings = self._settings
        return (
            run.claim_count > settings.max_evidence_records or run.watermark > settings.max_evidence_batches
        )

    def _bound_to_fail_again(self, run: RunRow) -> bool:
        last = self.latest(run)
        if last is None or last.evidence_watermark < run.watermark:
            return False
        return last.failure_code == "invalid_evidence" or (
            last.failure_code == "evidence_quota_exceeded" and self.over_quota(run)
        )

    def _perform(self, job: Job) -> None:
        self._update(job, stage="publishing")
        if self._select("job_id = ? AND backfill", job.job_id):
            try:
                self._backfill(job.run.execution_id)
            except (Problem, Refusal, OSError) as error:
                self._fail(job, "backfill_failed", str(error))
                return
            self._update(job, evidence_watermark=self._journal.find(job.run.execution_id).watermark)
            job = self.find(job.job_id)
        run = self._journal.find(job.run.execution_id)
        head = self._revisions.head(run)
        if head and job.evidence_watermark < run.resolved_watermark:
            self._complete(job, run, head.snapshot)
            return
        try:
            with _cycle_collector_paused():
                resolution = resolve(job.run, self._within_quota(run, job.evidence_watermark))
        except InvalidEvidence as error:
            self._fail(job, "invalid_evidence", str(error))
            return
        except _OverQuota:
            remedy = f"raise {PREFIX}MAX_EVIDENCE_RECORDS or {PREFIX}MAX_EVIDENCE_BATCHES"
            self._fail(job, "evidence_quota_exceeded", f"the run has too much evidence: {remedy}")
            return
        if head and head.snapshot.revision == resolution.revision:
            self._complete(job, run, head.snapshot)
            return
        snapshot = Snapshot(
            job.job_id,
            job.run,
            resolution.revision,
            RESOLVER_VERSION,
            job.evidence_watermark,
            resolution.coverage,
            resolution.counts,
        )
        with self._database.write():
            if self._revisions.publish(run, snapshot, resolution.sections, self._clock()):
                self._complete(job, run, snapshot)
            else:
                self._fail(job, "publication_superseded", "another job published first")

    def _within_quota(self, run: RunRow, watermark: int) -> Iterator[Evidence]:
        if watermark > self._settings.max_evidence_batches:
            raise _OverQuota
        claims = 0
        for evidence in self._journal.read(run, watermark):
            claims += evidence.claim_count
            if claims > self._settings.max_evidence_records:
                raise _OverQuota
            yield evidence

    def _complete(self, job: Job, run: RunRow, snapshot: Snapshot) -> None:
        with self._database.write() as db:
            self._update(job, stage="completed", snapshot_id=snapshot.snapshot_id, revision=snapshot.revision)
            db.execute(
                "UPDATE runs SET resolved_watermark = max(resolved_watermark, ?) WHERE run_id = ?",
                (job.evidence_watermark, run.run_id),
            )

    def _fail(self, job: Job, code: FailureCode, detail: str) -> None:
        self._update(job, stage="failed", failure_code=code, failure_detail=detail)

    def _update(self, job: Job, **columns: str | int) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self._database.execute(
            f"UPDATE jobs SET {assignments} WHERE job_id = ?", (*columns.values(), job.job_id)
        )

    def _select(self, condition: str, *parameters: object) -> list[Job]:
        rows = self._database.execute(
            "SELECT job_id, source_instance_id, execution_id, stage, evidence_watermark, snapshot_id,"
            " resolver_version, revision, failure_code, failure_detail"
            f" FROM jobs JOIN runs USING (run_id) WHERE {condition}",
            parameters,
        )
        return [Job(job_id, Run(source, execution), *rest) for job_id, source, execution, *rest in rows]


@contextmanager
def _cycle_collector_paused() -> Iterator[None]:
    # Resolving makes no cycles, yet searching for them took a quarter of its time at a million claims.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
