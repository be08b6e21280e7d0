-- The report's checks read only the runs that have a finding.
CREATE INDEX ON runs (tenant_id, ended_at) WHERE coverage <> 'reconciled' OR failed_count > 0 OR absent_count > 0;
