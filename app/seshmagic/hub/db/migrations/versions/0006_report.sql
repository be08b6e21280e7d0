-- The transcripts that a run names and the hub has never received.
ALTER TABLE runs ADD absent_count bigint NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD queued_at timestamptz NOT NULL DEFAULT now();

CREATE INDEX ON versions (copy_key) WHERE redactions <> '{}';

-- Whether one version continues another: of the same copy, or of the same session on another source.
CREATE TABLE comparisons (
    older_id bigint REFERENCES versions ON DELETE CASCADE,
    newer_id bigint REFERENCES versions ON DELETE CASCADE,
    tenant_id integer NOT NULL,
    session_key uuid NOT NULL,
    across_sources boolean NOT NULL,
    verdict text NOT NULL CHECK (verdict IN ('identical', 'extended', 'shortened', 'rewritten', 'unreadable')),
    line bigint,
    PRIMARY KEY (older_id, newer_id)
);
CREATE INDEX ON comparisons (newer_id);
CREATE INDEX ON comparisons (session_key);
CREATE INDEX ON comparisons (tenant_id, across_sources, verdict);
