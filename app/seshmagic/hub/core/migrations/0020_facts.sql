-- What agents did: tool calls, commands, risks, commits and pull requests.

-- `extracted_by` names the extractor and the tenant's patterns that made a reading's facts.
-- `sealed_progress` is what the extractor needs to go on after an append.
ALTER TABLE readings
    ADD COLUMN extracted_by bigint,
    ADD COLUMN sealed_progress bytea;

-- `key`, `tool`, `name` and `cause` are keyed hashes. Copies of one fact, as in a fork, share their `key`.
-- `start` is the offset of the call's line.
-- `name` is a command's program, a tool's MCP server, a risk's rule, the start of a SHA, or a pull request.
CREATE TABLE facts (
    reading_id bigint,
    number integer,
    tenant_id integer NOT NULL,
    at_ms bigint NOT NULL,
    start bigint NOT NULL,
    key bigint NOT NULL,
    tool bigint NOT NULL,
    name bigint,
    cause bigint,
    duration_ms integer,
    is_parsed boolean NOT NULL,
    kind text NOT NULL,
    outcome text,
    permission text,
    sealed bytea NOT NULL,
    PRIMARY KEY (reading_id, number)
);
CREATE INDEX ON facts (key);
CREATE INDEX ON facts (tenant_id, at_ms) WHERE kind <> 'tool_call';
CREATE INDEX ON facts (tenant_id, kind, at_ms) WHERE kind IN ('risk', 'commit', 'pull_request');
CREATE INDEX ON facts (name) WHERE kind IN ('risk', 'commit', 'pull_request');
CREATE INDEX ON facts (tenant_id) WHERE NOT is_parsed;

-- Facts are loaded in bulk, where a foreign key would cost more than the row.
CREATE FUNCTION drop_facts_of_reading() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM facts WHERE reading_id = OLD.id;
    RETURN NULL;
END $$;
CREATE TRIGGER drop_facts AFTER DELETE ON readings FOR EACH ROW EXECUTE FUNCTION drop_facts_of_reading();

-- The readings whose calls have been added up. `overlapping` are those that had one of the same facts then.
CREATE TABLE counted_calls (
    reading_id bigint PRIMARY KEY REFERENCES readings ON DELETE CASCADE,
    first_ms bigint,
    last_ms bigint,
    overlapping bigint[] NOT NULL
);
CREATE INDEX ON counted_calls (reading_id) WHERE overlapping <> '{}';

-- `number` is that of one of the facts, whose payload spells out the hashes.
CREATE TABLE call_totals (
    reading_id bigint NOT NULL REFERENCES counted_calls ON DELETE CASCADE,
    tool bigint NOT NULL,
    name bigint,
    cause bigint,
    is_command boolean NOT NULL,
    number integer NOT NULL,
    call_count integer NOT NULL,
    error_count integer NOT NULL,
    denied_count integer NOT NULL,
    timed_count integer NOT NULL,
    longest_ms integer,
    duration_ms bigint
);
CREATE INDEX ON call_totals (reading_id);

-- A tenant's own patterns, and the built-in rules that it has turned off or on again.
CREATE TABLE risk_rules (
    tenant_id integer REFERENCES tenants ON DELETE CASCADE,
    name text,
    is_enabled boolean NOT NULL,
    severity text,
    sealed_pattern bytea,
    PRIMARY KEY (tenant_id, name)
);
CREATE TRIGGER ledger_risk_rule AFTER INSERT OR UPDATE ON risk_rules FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('risk_rule_set', 'name', 'is_enabled', 'severity', 'sealed_pattern');
CREATE TRIGGER ledger_risk_rule_removal AFTER DELETE ON risk_rules FOR EACH ROW
    EXECUTE FUNCTION note_in_ledger('risk_rule_removed', 'name');
