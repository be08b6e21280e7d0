-- Search and totals cover every version of a session that holds something which no other does.

-- `is_counted` readings are those that search and totals use; the latest is always one.
-- `earlier_versions` are the files that this one continues, whose bytes the reading covers too.
ALTER TABLE readings
    ADD COLUMN is_counted boolean NOT NULL DEFAULT true,
    ADD COLUMN earlier_versions bigint[] NOT NULL DEFAULT '{}',
    ADD COLUMN agent_version text,
    ADD COLUMN not_understood jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN token_differences jsonb NOT NULL DEFAULT '{}';
UPDATE readings SET is_counted = false WHERE NOT is_latest;
CREATE INDEX ON readings (copy_key, id) WHERE is_counted AND NOT is_latest;
CREATE INDEX ON readings (tenant_id) WHERE not_understood <> '{}';
CREATE INDEX ON readings (tenant_id) WHERE token_differences <> '{}';

-- A version needs no counted reading while the one that holds all of it is not deleted.
CREATE TABLE covered_versions (
    version_id bigint PRIMARY KEY REFERENCES versions ON DELETE CASCADE,
    covered_by bigint NOT NULL REFERENCES versions ON DELETE CASCADE
);
CREATE INDEX ON covered_versions (covered_by);

CREATE OR REPLACE FUNCTION drop_reading_of_version() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM readings WHERE version_id = OLD.id;
    DELETE FROM readings WHERE copy_key = OLD.copy_key AND OLD.id = ANY (earlier_versions);
    RETURN NULL;
END $$;

-- The indexer sets this limit by the size of the index.
ALTER INDEX postings_by_key RESET (gin_pending_list_limit);
