-- The outbox is what the archive and the revisions hold, less what these tables say was acknowledged.
-- So no crash can leave something unqueued, and a new destination receives everything.

-- One hub, as one source sees it.
CREATE TABLE destinations (
    destination_id TEXT PRIMARY KEY,
    delivered_at REAL,
    tombstone_cursor TEXT -- erased and acknowledged up to here
);

-- A fact travels as `parts` records with consecutive sequences, the same for every destination.
CREATE TABLE fact_records (
    fact_id INTEGER PRIMARY KEY REFERENCES facts ON DELETE CASCADE,
    run_id INTEGER NOT NULL,
    first_sequence INTEGER NOT NULL,
    parts INTEGER NOT NULL
);
CREATE INDEX fact_records_by_run ON fact_records (run_id);

CREATE TABLE record_counter (last_sequence INTEGER NOT NULL);
INSERT INTO record_counter VALUES (0);

-- A header is fixed before it is first sent, because a hub refuses a second form of it.
CREATE TABLE revision_headers (
    destination_id TEXT NOT NULL,
    run_id INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    header BLOB NOT NULL,
    PRIMARY KEY (run_id, destination_id, sequence)
);

CREATE TABLE replicated_runs (
    destination_id TEXT NOT NULL,
    run_id INTEGER NOT NULL,
    revision_sequence INTEGER NOT NULL, -- published up to here
    record_sequence INTEGER NOT NULL, -- the run's records are acknowledged up to here
    PRIMARY KEY (run_id, destination_id)
) WITHOUT ROWID;

CREATE TABLE replicated_captures (
    version_id INTEGER NOT NULL,
    destination_id TEXT NOT NULL,
    run_id INTEGER NOT NULL,
    PRIMARY KEY (version_id, destination_id, run_id)
) WITHOUT ROWID;

-- `item_id` is a run for revisions, a version for transcripts and deletions, and 0 for the whole lane.
CREATE TABLE delivery_failures (
    destination_id TEXT NOT NULL,
    lane TEXT NOT NULL,
    item_id INTEGER NOT NULL,
    code TEXT NOT NULL,
    reason TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    first_failed_at REAL NOT NULL,
    retry_at REAL NOT NULL,
    PRIMARY KEY (destination_id, lane, item_id)
);
