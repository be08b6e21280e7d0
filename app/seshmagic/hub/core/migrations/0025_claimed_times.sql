-- A session is divided among runs by its source's clock, even where that runs ahead of the hub's.

-- The time that the source gave, if it is later than the arrival, by which the row is dated.
ALTER TABLE requests ADD COLUMN claimed_ms bigint;
ALTER TABLE facts ADD COLUMN claimed_ms bigint;

-- `last_activity_at`, by the source's clock.
ALTER TABLE former_versions ADD COLUMN claimed_until timestamptz;
UPDATE former_versions SET claimed_until = last_activity_at;

-- The runs after `run_key` in which the session was active.
ALTER TABLE copy_totals ADD COLUMN later_run_keys uuid[];

-- The runs of one batch shared this time. That of a run's first revision orders them.
ALTER TABLE heads DROP COLUMN first_published_at;
