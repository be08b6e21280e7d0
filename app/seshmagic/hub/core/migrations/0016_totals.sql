-- Requests are priced, count once among the copies that a reader sees, and outlive retention.

-- `start` is the request's offset in its version. `price_key` is `pricing.PriceKey` less the model, and is null
-- if the request does not say what it spent. `billed_output` is null where it equals `output_tokens`, and
-- `billed_cache_write` where it equals `cache_write_5m_tokens`. The other billed counts always equal their columns.
ALTER TABLE requests
    ADD COLUMN start bigint,
    ADD COLUMN price_key bytea,
    ADD COLUMN billed_output bigint,
    ADD COLUMN billed_cache_write bigint;

-- What is left of a reading whose version expired: its rows in `requests`. Its copy's row stays too.
CREATE TABLE expired_readings (
    id bigint PRIMARY KEY DEFAULT nextval('readings_id_seq'),
    version_id bigint NOT NULL,
    copy_key uuid NOT NULL REFERENCES copies ON DELETE CASCADE,
    content_hash bytea NOT NULL,
    sent_key uuid,
    started_at timestamptz NOT NULL,
    last_activity_at timestamptz NOT NULL,
    has_parent boolean NOT NULL,
    is_understood boolean NOT NULL
);
CREATE INDEX ON expired_readings (copy_key);
CREATE INDEX ON expired_readings (sent_key) WHERE sent_key IS NOT NULL;
CREATE TRIGGER drop_blocks AFTER DELETE ON expired_readings FOR EACH ROW EXECUTE FUNCTION drop_blocks_of_reading();

-- For a request that several sources hold, the version with which each copy first delivered it.
-- `claimed_ms` is when it began, by which a tool call finds the request that made it.
CREATE TABLE deliveries (
    copy_key uuid REFERENCES copies ON DELETE CASCADE,
    request_key bytea,
    version_id bigint NOT NULL,
    claimed_ms bigint,
    PRIMARY KEY (copy_key, request_key)
);
CREATE INDEX ON deliveries (copy_key, claimed_ms, version_id);

DROP TABLE subtotals;
DROP TABLE subtotalled;

-- A copy whose requests were added up. It has no foreign key to the copy, so that a deletion never waits.
-- `rivals` are the other sessions that then shared a request with it. `session` numbers a harness and an id.
-- `is_listed` is false for a command's log, and for a batch upload that another copy stands for.
-- `price_list` is the list's version.
CREATE TABLE copy_totals (
    copy_key uuid PRIMARY KEY,
    tenant_id integer NOT NULL REFERENCES tenants ON DELETE CASCADE,
    session_key uuid NOT NULL,
    session bigint NOT NULL,
    run_key uuid,
    is_listed boolean NOT NULL,
    lacks_usage boolean NOT NULL,
    is_understood boolean NOT NULL,
    rivals uuid[] NOT NULL,
    price_list text NOT NULL
);
CREATE INDEX ON copy_totals (tenant_id);
CREATE INDEX ON copy_totals (session_key);
CREATE INDEX ON copy_totals USING gin (rivals) WITH (fastupdate = off) WHERE rivals <> '{}';

-- A copy's requests of one quarter of an hour, model and run. They count for whoever sees none of the copies in
-- `outranked_by`. A `*_count` after the sums says how many reported that figure. Money is in picodollars.
CREATE TABLE charges (
    tenant_id integer NOT NULL,
    copy_key uuid NOT NULL REFERENCES copy_totals ON DELETE CASCADE,
    session bigint NOT NULL,
    run_key uuid,
    outranked_by uuid[],
    quarter_ms bigint,
    model text,
    accounting text,
    unpriced_model text,
    request_count bigint NOT NULL,
    usage_error_count bigint NOT NULL,
    ambiguous_model_count bigint NOT NULL,
    input_tokens bigint,
    output_tokens bigint,
    reasoning_tokens bigint,
    cache_read_tokens bigint,
    cache_write_tokens bigint,
    cache_write_5m_tokens bigint,
    cache_write_1h_tokens bigint,
    provider_total_tokens bigint,
    reported_cost_usd double precision,
    cache_write_5m_tokens_count bigint NOT NULL,
    cache_write_1h_tokens_count bigint NOT NULL,
    provider_total_tokens_count bigint NOT NULL,
    reported_cost_usd_count bigint NOT NULL,
    cost numeric,
    cache_saved numeric
);
CREATE INDEX ON charges (copy_key);
CREATE INDEX ON charges (tenant_id, quarter_ms);
CREATE INDEX ON charges (run_key) WHERE run_key IS NOT NULL;

-- A tenant's own prices, in dollars a million tokens. `model` is in lower case, and may end in `:TIER`.
CREATE TABLE prices (
    tenant_id integer REFERENCES tenants ON DELETE CASCADE,
    model text,
    input numeric,
    output numeric,
    cache_read numeric,
    cache_write numeric,
    cache_write_1h numeric,
    PRIMARY KEY (tenant_id, model)
);

-- `scope` is `tenant`, with an empty name, or a grouping of totals, with the name of one group.
CREATE TABLE budgets (
    tenant_id integer REFERENCES tenants ON DELETE CASCADE,
    scope text,
    name text,
    monthly_usd numeric NOT NULL CHECK (monthly_usd > 0),
    PRIMARY KEY (tenant_id, scope, name)
);

-- It now also notes a row's removal.
CREATE OR REPLACE FUNCTION note_in_ledger() RETURNS trigger LANGUAGE plpgsql SET bytea_output = 'hex' AS $$
DECLARE
    changed jsonb := coalesce(to_jsonb(NEW), to_jsonb(OLD));
    details jsonb := (SELECT jsonb_object_agg(name, changed -> name) FROM unnest(TG_ARGV[1:]) AS name);
BEGIN
    INSERT INTO ledger (tenant_id, change)
    SELECT id, ledger_change(TG_ARGV[0], tenants, details) FROM tenants
    WHERE id = coalesce(changed -> 'tenant_id', changed -> 'id')::integer;
    RETURN NULL;
END $$;

CREATE TRIGGER ledger_price AFTER INSERT OR UPDATE ON prices FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger(
        'price_set', 'model', 'input', 'output', 'cache_read', 'cache_write', 'cache_write_1h'
    );
CREATE TRIGGER ledger_price_removal AFTER DELETE ON prices FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('price_removed', 'model');
CREATE TRIGGER ledger_budget AFTER INSERT OR UPDATE ON budgets FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('budget_set', 'scope', 'name', 'monthly_usd');
CREATE TRIGGER ledger_budget_removal AFTER DELETE ON budgets FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('budget_removed', 'scope', 'name');

INSERT INTO jobs (tenant_id, kind, subject) SELECT DISTINCT tenant_id, 'subtotal', session_key FROM copies;
