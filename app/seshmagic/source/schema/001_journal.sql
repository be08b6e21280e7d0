-- Times are seconds since the epoch.

CREATE TABLE runs (
    run_id INTEGER PRIMARY KEY,
    source_instance_id TEXT NOT NULL,
    execution_id TEXT NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    watermark INTEGER NOT NULL DEFAULT 0,
    claim_count INTEGER NOT NULL DEFAULT 0,
    -- The head is right up to here. It passes the head's own watermark when evidence changed nothing.
    resolved_watermark INTEGER NOT NULL DEFAULT 0,
    head_sequence INTEGER NOT NULL DEFAULT 0,
    ended_at REAL,
    due_at REAL,
    deadline_journaled INTEGER NOT NULL DEFAULT 0,
    UNIQUE (source_instance_id, execution_id)
);
CREATE INDEX runs_unresolved ON runs (run_id) WHERE watermark > resolved_watermark;
CREATE INDEX runs_settling ON runs (due_at) WHERE due_at IS NOT NULL AND NOT deadline_journaled;

CREATE TABLE batches (
    run_id INTEGER NOT NULL REFERENCES runs,
    sequence INTEGER NOT NULL,
    producer_id TEXT NOT NULL,
    batch_id TEXT NOT NULL,
    evidence BLOB NOT NULL, -- JSON, compressed with zstd
    UNIQUE (run_id, sequence),
    UNIQUE (run_id, producer_id, batch_id)
);

CREATE TABLE jobs (
    job_number INTEGER PRIMARY KEY,
    job_id TEXT NOT NULL UNIQUE,
    run_id INTEGER NOT NULL REFERENCES runs,
    idempotency_key TEXT, -- null for an automatic job
    stage TEXT NOT NULL CHECK (stage IN ('pending', 'publishing', 'completed', 'failed')),
    evidence_watermark INTEGER NOT NULL,
    resolver_version TEXT NOT NULL,
    backfill INTEGER NOT NULL, -- whether to look for local transcripts first
    snapshot_id TEXT NOT NULL,
    revision TEXT,
    failure_code TEXT,
    failure_detail TEXT,
    UNIQUE (run_id, idempotency_key)
);
CREATE INDEX jobs_by_run ON jobs (run_id, job_number);
CREATE INDEX jobs_unfinished ON jobs (run_id) WHERE stage IN ('pending', 'publishing');

-- Each distinct fact of a run is stored once. Ids are never reused, so replicas may rely on them.
CREATE TABLE facts (
    fact_id INTEGER PRIMARY KEY AUTOINCREMENT,
    run_id INTEGER NOT NULL,
    kind TEXT NOT NULL,
    payload BLOB NOT NULL
);
CREATE INDEX facts_by_run ON facts (run_id, kind);

CREATE TABLE revisions (
    run_id INTEGER NOT NULL REFERENCES runs,
    sequence INTEGER NOT NULL,
    snapshot_id TEXT NOT NULL UNIQUE,
    parent_snapshot_id TEXT,
    published_at REAL NOT NULL,
    snapshot BLOB NOT NULL,
    whole_snapshot BLOB, -- where `snapshot` is abridged
    PRIMARY KEY (run_id, sequence)
);

-- A section of a revision is a list of fact ids, delta-coded and deflated in chunks.
CREATE TABLE revision_chunks (
    run_id INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    kind TEXT NOT NULL,
    chunk INTEGER NOT NULL,
    fact_ids BLOB NOT NULL,
    PRIMARY KEY (run_id, sequence, kind, chunk),
    FOREIGN KEY (run_id, sequence) REFERENCES revisions ON DELETE CASCADE
);
