-- Most uploads are of new sessions, which then need no look at copies or tombstones.
CREATE FUNCTION begin_upload(
    tenant integer, rules_lock bigint, session_lock bigint, session uuid,
    OUT rules_generation bigint, OUT is_new boolean
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    rules_generation := begin_upload(tenant, rules_lock, session_lock);
    is_new := NOT EXISTS (SELECT FROM copies WHERE session_key = session)
        AND NOT EXISTS (SELECT FROM tombstones WHERE session_key = session);
END $$;
