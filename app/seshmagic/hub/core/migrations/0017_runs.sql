-- A run answers from the versions that it captured, keeps its dates, and says how it ended.

-- What runs need of a version that was deleted or has expired. It has hashes only if a run may name it.
CREATE TABLE former_versions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session_key uuid NOT NULL,
    harness text NOT NULL,
    source text,
    is_batch boolean NOT NULL,
    content_hash bytea,
    stored_hash bytea,
    started_at timestamptz NOT NULL,
    last_activity_at timestamptz NOT NULL,
    current_at timestamptz NOT NULL,
    size_bytes bigint NOT NULL DEFAULT 0,
    workflow_id text
);
CREATE INDEX ON former_versions (session_key);

INSERT INTO former_versions (
    session_key, harness, source, is_batch, content_hash, stored_hash,
    started_at, last_activity_at, current_at, size_bytes, workflow_id
)
SELECT session_key, harness, source, is_batch, content_hash, stored_hash,
    versions.started_at, versions.last_activity_at, current_at, size_bytes, workflow_id
FROM versions JOIN copies ON copies.key = copy_key
WHERE deleted AND session_key IN (SELECT session_key FROM run_sessions);

-- A run whose transcripts are all gone has no other record of its dates.
INSERT INTO former_versions (session_key, harness, source, is_batch, started_at, last_activity_at, current_at, workflow_id)
SELECT session_key, harness, source_instance_id, false, started_at, ended_at, ended_at, workflow_id
FROM runs JOIN run_sessions ON run_key = key
WHERE times_from = 'activity' AND NOT EXISTS (
    SELECT FROM run_sessions AS named JOIN copies USING (session_key, harness)
    WHERE named.run_key = runs.key AND coalesce(source, source_instance_id) = source_instance_id
);

-- `content_hashes` and `archived_hash` are those that the head's captures name.
-- `periods` and `captured` are JSON: when the run can have worked on the session, and the versions that it names.
ALTER TABLE run_sessions
    ADD COLUMN content_hashes bytea[] NOT NULL DEFAULT '{}',
    ADD COLUMN archived_hash bytea,
    ADD COLUMN withheld boolean NOT NULL DEFAULT false,
    ADD COLUMN periods bytea NOT NULL DEFAULT '[[]]',
    ADD COLUMN captured bytea NOT NULL DEFAULT 'null';

-- The parts of a copy that are a run's. A row is either a period, by its source's clock and with both ends,
-- or a growth: the bytes from `start` up to `stop` of a stream. No two of a kind overlap, and a growth comes first.
-- It has no foreign key to the copy, so that a deletion never waits.
CREATE TABLE shares (
    tenant_id integer NOT NULL REFERENCES tenants ON DELETE CASCADE,
    copy_key uuid NOT NULL,
    session_key uuid NOT NULL,
    run_key uuid NOT NULL,
    start_ms bigint,
    end_ms bigint,
    was_active boolean,
    stream_id uuid,
    start bigint,
    stop bigint,
    UNIQUE NULLS NOT DISTINCT (copy_key, start_ms, start)
);
CREATE INDEX ON shares (session_key);
CREATE INDEX ON shares (run_key);

-- Until its runs are summarised again, a copy is all the first one's.
INSERT INTO shares
SELECT DISTINCT ON (copies.key) copies.tenant_id, copies.key, session_key, run_key, -1::bigint << 62, 1::bigint << 62, true
FROM copies JOIN run_sessions USING (session_key, harness) JOIN runs ON runs.key = run_key
WHERE coalesce(source, source_instance_id) = source_instance_id
ORDER BY copies.key, first_published_at, run_key;

-- A run that names a batch upload which is nobody's has two rows: one for the tokens that may see such uploads,
-- and one for those that are bound to sources.
-- `claimed` is the list item that the inventory alone gives; null until the run is summarised again.
-- `cause` is a keyed hash of the error with which the run failed, and `cause_version` is the version that has it.
ALTER TABLE runs
    ADD COLUMN seen_by text NOT NULL DEFAULT 'all' CHECK (seen_by IN ('all', 'bound', 'unbound')),
    ADD COLUMN outcome text,
    ADD COLUMN agent_count bigint,
    ADD COLUMN labels jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN follows_latest boolean NOT NULL DEFAULT true,
    ADD COLUMN failure_reasons text[] NOT NULL DEFAULT '{}',
    ADD COLUMN claimed bytea,
    ADD COLUMN cause bytea,
    ADD COLUMN cause_version bigint,
    DROP CONSTRAINT runs_pkey,
    ADD PRIMARY KEY (key, seen_by);

-- A read waits for the runs whose row may show a bound token too much, and counts the others as stale.
INSERT INTO jobs (tenant_id, kind, subject)
SELECT tenant_id, CASE WHEN EXISTS (
    SELECT FROM run_sessions JOIN copies USING (session_key)
    WHERE run_key = runs.key AND is_batch AND source IS DISTINCT FROM source_instance_id
) THEN 'summarise_run' ELSE 'resummarise_run' END, key
FROM runs ORDER BY ended_at DESC;
