-- A latest reading whose requests were added up when it was of `version_id`. `overlapping` are the other
-- readings that then had its session or one of its requests.
CREATE TABLE subtotalled (
    reading_id bigint PRIMARY KEY REFERENCES readings ON DELETE CASCADE,
    version_id bigint NOT NULL,
    has_usage boolean NOT NULL,
    overlapping bigint[] NOT NULL
);

-- A reading's requests of one quarter of an hour, model and way of accounting. A `*_count` after the sums
-- says how many of them reported that figure.
CREATE TABLE subtotals (
    reading_id bigint NOT NULL REFERENCES subtotalled ON DELETE CASCADE,
    quarter_ms bigint,
    model text,
    accounting text,
    request_count integer NOT NULL,
    has_usage_error boolean NOT NULL,
    ambiguous_model boolean NOT NULL,
    input_tokens bigint,
    output_tokens bigint,
    reasoning_tokens bigint,
    cache_read_tokens bigint,
    cache_write_tokens bigint,
    cache_write_5m_tokens bigint,
    cache_write_1h_tokens bigint,
    provider_total_tokens bigint,
    reported_cost_usd double precision,
    cache_write_5m_tokens_count integer NOT NULL,
    cache_write_1h_tokens_count integer NOT NULL,
    provider_total_tokens_count integer NOT NULL,
    reported_cost_usd_count integer NOT NULL
);
CREATE INDEX ON subtotals (reading_id);

INSERT INTO jobs (tenant_id, kind, subject)
SELECT DISTINCT tenant_id, 'subtotal', session_key FROM copies WHERE latest_version IS NOT NULL;
