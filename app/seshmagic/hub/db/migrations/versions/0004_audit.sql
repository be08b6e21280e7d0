-- The sequencer sets `position` and `subtrees` once. `subtrees` joins the hashes of the perfect subtrees
-- that end with the entry: of 1 leaf, of 2, of 4 and so on.
ALTER TABLE audit_entries
    ADD revision_key uuid,
    ADD position bigint,
    ADD subtrees bytea,
    ADD CHECK ((position IS NULL) = (subtrees IS NULL)),
    SET (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);
CREATE INDEX ON audit_entries (tenant_id, id) WHERE position IS NULL;
CREATE INDEX ON audit_entries (revision_key) WHERE revision_key IS NOT NULL;
-- These are partial so that the sequencer, and not the writer, pays for them.
CREATE UNIQUE INDEX ON audit_entries (tenant_id, position) WHERE position IS NOT NULL;
CREATE INDEX ON audit_entries (tenant_id, actor, position) WHERE position IS NOT NULL;
CREATE INDEX ON audit_entries (tenant_id, at) WHERE position IS NOT NULL;

-- The row is the lock of its tenant's sequencer.
CREATE TABLE audit_logs (
    tenant_id integer PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    checkpoint text
) WITH (fillfactor = 50);

CREATE TABLE audit_witnesses (
    tenant_id integer REFERENCES tenants ON DELETE CASCADE,
    name text,
    token_id text NOT NULL,
    epoch integer NOT NULL,
    size bigint NOT NULL,
    fault text,
    checked_at timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, name)
);
