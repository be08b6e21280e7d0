-- What a restore must not undo. Triggers write it, so that no way of deleting or revoking can pass it by.
-- `stamp` is that of the first copy to include the entry. `tenant_id` is null for what outlives a tenant.
CREATE TABLE ledger (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    stamp timestamptz,
    tenant_id integer REFERENCES tenants ON DELETE CASCADE,
    change jsonb NOT NULL
);
CREATE INDEX ON ledger (stamp);
CREATE INDEX ON ledger (tenant_id);

-- `stamp` only grows, so a copy with a later one shows that the database went back. Loading a dump gives
-- `ledger_home()` another value, which shows the same without any copy. `secret` seals the copies.
CREATE TABLE ledger_state (stamp timestamptz NOT NULL, home text, secret bytea NOT NULL);
CREATE UNIQUE INDEX ON ledger_state ((true));

CREATE FUNCTION ledger_home() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT oid || '/' || to_regclass('ledger_state')::oid FROM pg_database WHERE datname = current_database()
$$;

INSERT INTO ledger_state
VALUES (now(), ledger_home(), sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())));

CREATE FUNCTION ledger_change(kind text, tenant tenants, details jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT details || jsonb_build_object(
        'kind', kind, 'tenant', jsonb_build_object('id', tenant.id, 'name', tenant.name, 'created_at', tenant.created_at))
$$;

-- The arguments are the kind of change, and the columns that describe it.
CREATE FUNCTION note_in_ledger() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed jsonb := to_jsonb(NEW);
    details jsonb := (SELECT jsonb_object_agg(name, changed -> name) FROM unnest(TG_ARGV[1:]) AS name);
BEGIN
    INSERT INTO ledger (tenant_id, change)
    SELECT id, ledger_change(TG_ARGV[0], tenants, details) FROM tenants
    WHERE id = coalesce(changed -> 'tenant_id', changed -> 'id')::integer;
    RETURN NULL;
END $$;

CREATE FUNCTION note_removal_in_ledger() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ledger (change) VALUES (ledger_change('tenant_removed', OLD, '{}'));
    RETURN NULL;
END $$;

-- `to_jsonb` writes bytes in the session's format.
ALTER FUNCTION note_in_ledger SET bytea_output = 'hex';

CREATE TRIGGER ledger_creation AFTER INSERT ON tenants FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('tenant_created', 'wrapped_key');
CREATE TRIGGER ledger_policy AFTER UPDATE OF retention_days ON tenants FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('policy_changed', 'retention_days');
CREATE TRIGGER ledger_removal AFTER DELETE ON tenants FOR EACH ROW
    EXECUTE FUNCTION note_removal_in_ledger();
CREATE TRIGGER ledger_deletion AFTER INSERT ON tombstones FOR EACH ROW
    WHEN (NEW.content_hash IS NOT NULL AND NOT NEW.expired)
    EXECUTE FUNCTION note_in_ledger('version_deleted', 'source', 'harness', 'session_id', 'content_hash');
CREATE TRIGGER ledger_erasure AFTER INSERT ON tombstones FOR EACH ROW
    WHEN (NEW.content_hash IS NULL AND NEW.source IS NULL)
    EXECUTE FUNCTION note_in_ledger('session_erased', 'harness', 'session_id');
CREATE TRIGGER ledger_revocation AFTER UPDATE OF revoked_at ON tokens FOR EACH ROW
    WHEN (NEW.revoked_at IS NOT NULL)
    EXECUTE FUNCTION note_in_ledger('token_revoked', 'id', 'name', 'secret_hash');
CREATE TRIGGER ledger_retirement AFTER UPDATE OF retired_at ON sources FOR EACH ROW
    WHEN (NEW.retired_at IS NOT NULL)
    EXECUTE FUNCTION note_in_ledger('source_retired', 'name');
CREATE TRIGGER ledger_rule AFTER INSERT ON redaction_rules FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('rule_added', 'id', 'name', 'sealed');
