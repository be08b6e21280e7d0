-- Alerts, and findings that someone has acknowledged.

-- `sealed` holds the receiver's URL and the signing secret.
-- A process claims a look for new conditions, or a delivery, by moving `look_at` or `send_at` ahead.
-- Tool calls that arrived before `risks_since` are not news. `paced_until` limits the rate of messages.
-- `message` is the one that is being delivered, exactly as it is sent again.
CREATE TABLE alerts (
    id text PRIMARY KEY,
    tenant_id integer NOT NULL REFERENCES tenants ON DELETE CASCADE,
    kinds text[] NOT NULL,
    format text NOT NULL,
    host text NOT NULL,
    dashboard_url text NOT NULL,
    sealed bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    is_disabled boolean NOT NULL DEFAULT false,
    look_at timestamptz NOT NULL DEFAULT now(),
    looked_at timestamptz NOT NULL DEFAULT now(),
    extractor_version integer NOT NULL,
    risks_since timestamptz NOT NULL DEFAULT now(),
    send_at timestamptz NOT NULL DEFAULT now(),
    paced_until timestamptz NOT NULL DEFAULT now(),
    message_id text,
    message bytea,
    message_at timestamptz,
    message_count integer NOT NULL DEFAULT 0,
    attempts integer NOT NULL DEFAULT 0,
    dropped_count bigint NOT NULL DEFAULT 0,
    last_result jsonb
);
CREATE INDEX ON alerts (tenant_id);
CREATE TRIGGER ledger_alert AFTER INSERT ON alerts FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('alert_added', 'id', 'kinds', 'format', 'host', 'dashboard_url', 'sealed');
CREATE TRIGGER ledger_alert_removal AFTER DELETE ON alerts FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('alert_removed', 'id');

-- The conditions that an alert knows of. `notice` is what it has yet to say of one, from `due_at` on.
CREATE TABLE alert_conditions (
    alert_id text REFERENCES alerts ON DELETE CASCADE,
    kind text,
    key uuid,
    notice jsonb,
    due_at timestamptz,
    ended_at timestamptz,
    PRIMARY KEY (alert_id, kind, key)
);
CREATE INDEX ON alert_conditions (alert_id, due_at) WHERE due_at IS NOT NULL;

-- Alerts look among these for the sessions of a slow clock.
CREATE INDEX ON versions (received_at) WHERE received_at - last_activity_at > interval '1 day';

ALTER TABLE risk_rules
    ADD COLUMN changed_at timestamptz NOT NULL DEFAULT now();

-- `finding_id` is a hash of the finding's place and state, so it no longer matches once the finding changes.
CREATE TABLE acknowledgements (
    tenant_id integer REFERENCES tenants ON DELETE CASCADE,
    finding_id text,
    kind text NOT NULL,
    actor text NOT NULL,
    note text NOT NULL,
    acknowledged_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, finding_id)
);
CREATE TRIGGER ledger_reopening AFTER DELETE ON acknowledgements FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('finding_reopened', 'finding_id');
