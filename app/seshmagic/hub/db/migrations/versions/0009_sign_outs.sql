CREATE TABLE sign_outs (
    sign_in_id bytea PRIMARY KEY,
    tenant_id integer NOT NULL REFERENCES tenants ON DELETE CASCADE,
    keep_until timestamptz NOT NULL
);
