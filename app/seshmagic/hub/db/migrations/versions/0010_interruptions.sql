-- How often a job's transaction ended without a word, as when the job kills its process.
ALTER TABLE jobs ADD interruptions integer NOT NULL DEFAULT 0;
CREATE INDEX ON jobs (tenant_id, kind, due_at, id) WHERE attempts > 0 OR interruptions > 0;

-- Jobs that were queued together have one `due_at`, and each claim had to sort them all.
CREATE INDEX ON jobs (tenant_id, kind, due_at, id);
DROP INDEX jobs_tenant_id_kind_due_at_idx;
