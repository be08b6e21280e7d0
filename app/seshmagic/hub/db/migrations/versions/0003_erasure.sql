ALTER TABLE tenants
    ADD retention_days integer CHECK (retention_days > 0),
    ADD rules_generation bigint NOT NULL DEFAULT 0;

-- `acknowledged_at` is null for a source that has never followed the tombstone feed.
ALTER TABLE sources ADD acknowledged_at timestamptz, ADD retired_at timestamptz;

-- An expired version is refused like a deleted one, but no source hears of it.
ALTER TABLE tombstones ADD expired boolean NOT NULL DEFAULT false;
CREATE INDEX ON tombstones (tenant_id, number) WHERE NOT expired;

-- `number` is that of the session's tombstone. `sealed_copies` describes the copies that the hub held.
CREATE TABLE erasures (
    tenant_id integer,
    number bigint,
    requested_by text NOT NULL,
    sealed_copies bytea NOT NULL,
    erased_at timestamptz,
    PRIMARY KEY (tenant_id, number),
    FOREIGN KEY (tenant_id, number) REFERENCES tombstones ON DELETE CASCADE
);

-- The sources that an erasure concerns. Each confirms by acknowledging tombstone `notice`.
CREATE TABLE holders (
    tenant_id integer,
    erasure bigint,
    source text,
    notice bigint NOT NULL,
    confirmed_at timestamptz,
    PRIMARY KEY (tenant_id, erasure, source),
    FOREIGN KEY (tenant_id, erasure) REFERENCES erasures ON DELETE CASCADE
);
CREATE INDEX ON holders (tenant_id, source) WHERE confirmed_at IS NULL;

CREATE TABLE redaction_rules (
    id text PRIMARY KEY,
    tenant_id integer NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name text,
    sealed bytea NOT NULL,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON redaction_rules (tenant_id);

-- The stored copies in which a rule found its secret. They may have been erased since.
CREATE TABLE scrubbed_copies (
    rule_id text REFERENCES redaction_rules ON DELETE CASCADE,
    copy_key uuid,
    session_key uuid NOT NULL,
    source text,
    harness text NOT NULL,
    session_id text NOT NULL,
    versions integer NOT NULL,
    text_matches bigint NOT NULL,
    metadata_matches bigint NOT NULL,
    PRIMARY KEY (rule_id, copy_key)
);

-- Kept until a second sweep has removed what requests in flight wrote after the first.
CREATE TABLE removed_tenants (
    id integer PRIMARY KEY,
    removed_at timestamptz NOT NULL DEFAULT now()
);

-- Locks a session, and holds off new redaction rules, in one round trip. Null: the tenant is gone.
CREATE FUNCTION begin_upload(tenant integer, rules_lock bigint, session_lock bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(session_lock);
    PERFORM pg_advisory_xact_lock_shared(rules_lock);
    RETURN (SELECT rules_generation FROM tenants WHERE id = tenant);
END $$;
