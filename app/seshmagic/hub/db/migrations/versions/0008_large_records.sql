-- Nearly always empty, so it costs an ordinary record nothing.
CREATE INDEX ON records (run_key, octet_length(body)) WHERE octet_length(body) > 16384;

-- How many of a run's records are sure to fit in 8 MiB, up to a full page.
CREATE FUNCTION records_per_read(run uuid) RETURNS integer
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        SELECT least(500, 8388608 / max(octet_length(body)))
        FROM records WHERE run_key = run AND octet_length(body) > 16384
    );
END $$;
