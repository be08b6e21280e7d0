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
-- `captured_until` is the last activity in the captured version, if the source has delivered it.
ALTER TABLE run_sessions
    ADD COLUMN content_hashes bytea[] NOT NULL DEFAULT '{}',
    ADD COLUMN archived_hash bytea,
    ADD COLUMN withheld boolean NOT NULL DEFAULT false,
    ADD COLUMN captured_until timestamptz;

-- A run that names a batch upload which is nobody's has two rows: one for the tokens that may see such uploads,
-- and one for those that are bound to sources.
-- `claimed` is the list item that the inventory alone gives; null until the run is summarised again.
-- `own_from` is the start of a run that resumed or forked a session, whose earlier work is not the run's.
-- `cause` is a keyed hash of the error with which the run failed, and `cause_version` is the version that has it.
ALTER TABLE runs
    ADD COLUMN seen_by text NOT NULL DEFAULT 'all' CHECK (seen_by IN ('all', 'bound', 'unbound')),
    ADD COLUMN outcome text,
    ADD COLUMN agent_count bigint,
    ADD COLUMN labels jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN follows_latest boolean NOT NULL DEFAULT true,
    ADD COLUMN failure_reasons text[] NOT NULL DEFAULT '{}',
    ADD COLUMN claimed bytea,
    ADD COLUMN own_from timestamptz,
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
