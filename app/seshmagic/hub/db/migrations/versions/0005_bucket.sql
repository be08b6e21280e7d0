-- Keeps apart the objects and the queues of hubs that share a bucket or a Redis.
CREATE TABLE hub_identity (id uuid NOT NULL DEFAULT gen_random_uuid());
CREATE UNIQUE INDEX ON hub_identity ((true));
INSERT INTO hub_identity DEFAULT VALUES;

-- A chunk's bytes are in its row, or in an object of the bucket.
ALTER TABLE chunks ADD object uuid, ALTER sealed DROP NOT NULL,
    ADD CHECK ((sealed IS NULL) <> (object IS NULL)) NOT VALID;
CREATE INDEX ON chunks (object) WHERE object IS NOT NULL;

-- However a chunk is deleted, the removal of its object commits with it. An object's id begins with its tenant's.
CREATE FUNCTION queue_object_removal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The delay lets a read that began before the deletion finish.
    INSERT INTO jobs (tenant_id, kind, subject, due_at)
    VALUES (('x' || left(OLD.object::text, 8))::bit(32)::integer, 'remove_object', OLD.object,
            clock_timestamp() + interval '3 seconds');
    RETURN NULL;
END $$;
CREATE TRIGGER object_removal AFTER DELETE ON chunks
    FOR EACH ROW WHEN (OLD.object IS NOT NULL) EXECUTE FUNCTION queue_object_removal();
