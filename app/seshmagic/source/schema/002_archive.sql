-- One row per distinct transcript body, kept for good so that a tombstone outlives the bytes.
CREATE TABLE bodies (
    archive_sha256 TEXT PRIMARY KEY,
    size INTEGER NOT NULL,
    content_format TEXT NOT NULL,
    -- The body's file holds only what follows this shorter body.
    base_sha256 TEXT REFERENCES bodies,
    compressed INTEGER NOT NULL,
    -- The file outlives a tombstone while a longer body builds on it.
    stored INTEGER NOT NULL,
    captured_at REAL NOT NULL,
    revoked_at REAL,
    held_until REAL, -- expiry waits until then before it asks the hub again
    reason TEXT CHECK (reason IN ('retention_age', 'retention_quota', 'deletion', 'retraction')),
    requested_at REAL,
    deleted_at REAL
);
CREATE INDEX bodies_by_base ON bodies (base_sha256) WHERE stored;
CREATE INDEX bodies_to_erase ON bodies (archive_sha256) WHERE reason IS NOT NULL AND deleted_at IS NULL;

-- A body as one version of one session.
CREATE TABLE versions (
    version_id INTEGER PRIMARY KEY,
    source_instance_id TEXT NOT NULL,
    harness TEXT NOT NULL,
    native_id TEXT NOT NULL,
    archive_sha256 TEXT NOT NULL REFERENCES bodies,
    content_hash TEXT NOT NULL, -- what a hub calls it
    context TEXT NOT NULL, -- what its envelope needs beside the bytes
    UNIQUE (source_instance_id, harness, native_id, archive_sha256)
);
CREATE INDEX versions_by_body ON versions (archive_sha256);
CREATE INDEX versions_by_content_hash ON versions (content_hash);

CREATE TABLE captures (
    run_id INTEGER NOT NULL REFERENCES runs,
    version_id INTEGER NOT NULL REFERENCES versions,
    availability TEXT NOT NULL,
    PRIMARY KEY (run_id, version_id)
) WITHOUT ROWID;
CREATE INDEX captures_by_version ON captures (version_id);

CREATE TABLE last_receipts (
    run_id INTEGER NOT NULL REFERENCES runs,
    harness TEXT NOT NULL,
    native_id TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    availability TEXT NOT NULL,
    archive_sha256 TEXT,
    PRIMARY KEY (run_id, harness, native_id)
);

-- Deletions that a hub is known to hold, whoever asked for them. They also bar later captures.
CREATE TABLE hub_tombstones (
    source_instance_id TEXT NOT NULL,
    harness TEXT NOT NULL,
    native_id TEXT NOT NULL,
    content_hash TEXT NOT NULL, -- empty for the whole session
    destination_id TEXT NOT NULL,
    PRIMARY KEY (source_instance_id, harness, native_id, content_hash, destination_id)
);

CREATE VIEW versions_deleted_on_hub AS
SELECT version_id, destination_id
FROM versions JOIN hub_tombstones USING (source_instance_id, harness, native_id)
WHERE hub_tombstones.content_hash IN ('', versions.content_hash);
