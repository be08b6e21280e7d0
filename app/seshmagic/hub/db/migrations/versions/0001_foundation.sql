-- Every uuid named `key` or `*_key` begins with its tenant's number: see hub/db/keys.py.

CREATE TABLE tenants (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    wrapped_key bytea NOT NULL,
    epoch integer NOT NULL DEFAULT 1,
    tombstone_count bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE tokens (
    id text PRIMARY KEY,
    tenant_id integer NOT NULL REFERENCES tenants ON DELETE CASCADE,
    secret_hash bytea NOT NULL UNIQUE,
    name text,
    grants jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz,
    revoked_at timestamptz
);
CREATE INDEX ON tokens (tenant_id);

CREATE TABLE jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant_id integer NOT NULL,
    kind text NOT NULL,
    subject uuid NOT NULL,
    due_at timestamptz NOT NULL DEFAULT now(),
    attempts integer NOT NULL DEFAULT 0,
    last_error text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX ON jobs (tenant_id, kind, due_at);

CREATE TABLE audit_entries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant_id integer NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    action text NOT NULL,
    actor text NOT NULL,
    subject jsonb NOT NULL,
    session_key uuid,
    version_id bigint,
    salt bytea,
    digest bytea
);
CREATE INDEX ON audit_entries (session_key) WHERE session_key IS NOT NULL;

-- The empty name gathers requests that belong to no source.
CREATE TABLE sources (
    tenant_id integer REFERENCES tenants ON DELETE CASCADE,
    name text,
    first_seen_at timestamptz NOT NULL DEFAULT now(),
    last_contact_at timestamptz,
    PRIMARY KEY (tenant_id, name)
);

CREATE TABLE refusals (
    key uuid PRIMARY KEY,
    tenant_id integer NOT NULL,
    source text NOT NULL,
    route text NOT NULL,
    status integer NOT NULL,
    error text NOT NULL,
    message text NOT NULL,
    subject text,
    repeats bigint NOT NULL,
    first_at timestamptz NOT NULL,
    last_at timestamptz NOT NULL,
    FOREIGN KEY (tenant_id, source) REFERENCES sources ON DELETE CASCADE
);
CREATE INDEX ON refusals (tenant_id, source);

-- Inventories

-- `key` is the producer's key followed by the record id, so that a producer's records stay together.
CREATE TABLE records (
    sequence bigint NOT NULL,
    producer_key uuid NOT NULL,
    run_key uuid NOT NULL,
    key bytea NOT NULL UNIQUE,
    body bytea NOT NULL,
    PRIMARY KEY (producer_key, sequence)
);

CREATE TABLE revisions (
    key uuid PRIMARY KEY,
    tenant_id integer NOT NULL,
    source text NOT NULL,
    run_key uuid NOT NULL,
    producer_key uuid NOT NULL,
    parent_key uuid,
    sequence bigint NOT NULL,
    header bytea NOT NULL,
    listed bigint NOT NULL,
    verified bigint NOT NULL CHECK (verified <= listed),
    waiting_for text CHECK (waiting_for IN ('publish', 'manifest', 'records', 'parent', 'conflict')),
    awaited_record bytea,
    conflict text,
    publisher text,
    first_seen_at timestamptz NOT NULL DEFAULT now(),
    published_at timestamptz,
    CHECK ((waiting_for IS NULL) = (published_at IS NOT NULL))
);
CREATE UNIQUE INDEX ON revisions (run_key, sequence) WHERE published_at IS NOT NULL;
CREATE INDEX ON revisions (awaited_record) WHERE awaited_record IS NOT NULL;
CREATE INDEX ON revisions (parent_key) WHERE waiting_for = 'parent';
CREATE INDEX ON revisions (tenant_id, source, first_seen_at) WHERE published_at IS NULL;

-- Disjoint stretches of a revision's ordinals, at most 500 long.
CREATE TABLE manifests (
    revision_key uuid,
    start bigint,
    record_names bytea[] NOT NULL,
    PRIMARY KEY (revision_key, start)
);
ALTER TABLE manifests ALTER record_names SET STORAGE EXTERNAL;

-- Lets a manifest be checked against all earlier ones. Kept only until the revision is fully listed.
CREATE TABLE listed_records (
    revision_key uuid,
    record_name bytea,
    PRIMARY KEY (revision_key, record_name)
);

-- At most 500 consecutive ordinals whose records have consecutive sequences: one range scan each.
CREATE TABLE spans (
    revision_key uuid,
    start bigint,
    first_sequence bigint NOT NULL,
    length integer NOT NULL CHECK (length BETWEEN 1 AND 500),
    PRIMARY KEY (revision_key, start)
);

CREATE TABLE heads (
    run_key uuid PRIMARY KEY,
    revision_key uuid NOT NULL REFERENCES revisions ON DELETE CASCADE,
    sequence bigint NOT NULL,
    first_published_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON heads (revision_key);

-- Derived from each run's head and its sessions, for filtering.
CREATE TABLE runs (
    key uuid PRIMARY KEY,
    tenant_id integer NOT NULL,
    source_instance_id text NOT NULL,
    execution_id text COLLATE "C" NOT NULL,
    revision_id text NOT NULL,
    revision_sequence bigint NOT NULL,
    first_published_at timestamptz NOT NULL,
    published_at timestamptz NOT NULL,
    coverage text NOT NULL,
    workflow_id text,
    started_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    times_from text NOT NULL,
    session_count bigint NOT NULL,
    failed_count bigint NOT NULL,
    gap_reasons text[] NOT NULL
);
CREATE INDEX ON runs (tenant_id, ended_at, key);
CREATE INDEX ON runs (tenant_id, source_instance_id, ended_at, key);
CREATE INDEX ON runs (tenant_id, execution_id);

CREATE TABLE run_sessions (
    run_key uuid NOT NULL,
    session_key uuid NOT NULL,
    harness text NOT NULL
);
CREATE INDEX ON run_sessions (run_key);
CREATE INDEX ON run_sessions (session_key);

-- Stores records of any number of sources. An outcome is 0 stored, 1 duplicate, 2 the id is taken,
-- 3 the sequence is taken; `outcomes` is null when all were stored.
CREATE FUNCTION put_records(
    source_locks bigint[], producer_keys uuid[], sequences bigint[], run_keys uuid[], keys bytea[], bodies bytea[],
    OUT outcomes smallint[], OUT woken uuid[]
) LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    offered record;
    held bytea;
BEGIN
    -- Without the lock, the last record and the publish could miss each other.
    PERFORM pg_advisory_xact_lock(number) FROM unnest(source_locks) AS number;
    BEGIN
        INSERT INTO records (producer_key, sequence, run_key, key, body)
        SELECT unnest(producer_keys), unnest(sequences), unnest(run_keys), unnest(keys), unnest(bodies);
    EXCEPTION WHEN unique_violation THEN
        outcomes := '{}';
        FOR offered IN
            SELECT * FROM unnest(producer_keys, sequences, run_keys, keys, bodies)
                AS each (producer_key, sequence, run_key, key, body)
        LOOP
            SELECT body INTO held FROM records WHERE key = offered.key;
            IF FOUND THEN
                outcomes := outcomes || CASE WHEN held = offered.body THEN 1 ELSE 2 END::smallint;
            ELSE
                INSERT INTO records (producer_key, sequence, run_key, key, body)
                VALUES (offered.producer_key, offered.sequence, offered.run_key, offered.key, offered.body)
                ON CONFLICT DO NOTHING;
                outcomes := outcomes || CASE WHEN FOUND THEN 0 ELSE 3 END::smallint;
            END IF;
        END LOOP;
    END;
    -- The caller settles these at once; the job does it if the caller dies first.
    WITH queued AS (
        INSERT INTO jobs (tenant_id, kind, subject, due_at)
        SELECT tenant_id, 'settle_revision', key, now() + interval '2 seconds'
        FROM revisions WHERE awaited_record = ANY (keys)
        RETURNING subject
    ) SELECT array_agg(subject) INTO woken FROM queued;
END $$;

-- The records at ordinals [low, high) of a revision, joined by commas.
CREATE FUNCTION read_records(revision uuid, producer uuid, low bigint, high bigint) RETURNS bytea
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        SELECT string_agg((
            SELECT string_agg(body, ',') FROM (
                SELECT body FROM records
                WHERE producer_key = producer
                  AND sequence >= first_sequence + greatest(low - start, 0)
                  AND sequence <= first_sequence + (least(length, high - start) - 1)
                ORDER BY sequence
            ) AS in_order
        ), ',' ORDER BY start)
        FROM spans WHERE revision_key = revision AND start > low - 500 AND start < high AND start + length > low
    );
END $$;

-- Transcripts

-- `source` is null for a batch upload. `latest_version` is null once every version is deleted.
CREATE TABLE copies (
    key uuid PRIMARY KEY,
    tenant_id integer NOT NULL,
    session_key uuid NOT NULL,
    source text,
    harness text NOT NULL,
    session_id text NOT NULL,
    tags text[] NOT NULL,
    labels bigint[] NOT NULL,
    latest_version bigint,
    started_at timestamptz NOT NULL,
    last_activity_at timestamptz NOT NULL,
    host text NOT NULL,
    repo text,
    workflow_id text
);
CREATE INDEX ON copies (session_key);
CREATE INDEX ON copies (tenant_id, last_activity_at, key);
CREATE INDEX ON copies USING gin (labels) WITH (fastupdate = off);

CREATE TABLE streams (
    id uuid PRIMARY KEY,
    copy_key uuid NOT NULL REFERENCES copies ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    length bigint NOT NULL,
    extended_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON streams (copy_key);

-- `mark` hashes the stream up to `stop`, and is set where `stop` is a block boundary.
CREATE TABLE chunks (
    stream_id uuid REFERENCES streams ON DELETE CASCADE,
    start bigint,
    stop bigint NOT NULL CHECK (stop > start),
    mark bytea,
    sealed bytea NOT NULL,
    PRIMARY KEY (stream_id, start)
);
ALTER TABLE chunks ALTER sealed SET STORAGE EXTERNAL;

-- The body is the first `length` bytes of the stream, then the tail.
CREATE TABLE versions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    copy_key uuid NOT NULL REFERENCES copies ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    content_hash bytea NOT NULL,
    stored_hash bytea NOT NULL,
    header bytea NOT NULL,
    source_format text NOT NULL,
    raw_type text NOT NULL CHECK (raw_type IN ('string', 'array', 'object')),
    stream_id uuid NOT NULL REFERENCES streams DEFERRABLE INITIALLY DEFERRED,
    length bigint NOT NULL,
    sealed_tail bytea,
    size_bytes bigint NOT NULL,
    started_at timestamptz NOT NULL,
    last_activity_at timestamptz NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    uploaded_by text NOT NULL,
    sanitiser_version integer NOT NULL,
    redactions jsonb NOT NULL,
    deleted boolean NOT NULL DEFAULT false,
    UNIQUE (copy_key, content_hash)
);
CREATE INDEX ON versions (stream_id);
CREATE INDEX ON versions (sanitiser_version);

-- Null `source` and `content_hash`: the whole session, on every source.
CREATE TABLE tombstones (
    tenant_id integer REFERENCES tenants ON DELETE CASCADE,
    number bigint,
    session_key uuid NOT NULL,
    source text,
    harness text NOT NULL,
    session_id text NOT NULL,
    content_hash bytea,
    deleted_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, number)
);
CREATE INDEX ON tombstones (session_key, content_hash);
