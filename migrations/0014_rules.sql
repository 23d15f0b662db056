-- Operators' rules, and the other incidents that are no diagnosis of a host.

CREATE TABLE rules (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name       text NOT NULL UNIQUE,
    trigger    jsonb NOT NULL,
    minutes    integer NOT NULL,
    severity   text NOT NULL,
    hosts      jsonb NOT NULL,
    enabled    boolean NOT NULL,
    changed_by text,
    changed_at timestamptz
);
INSERT INTO rules (name, trigger, minutes, severity, hosts, enabled)
VALUES ('Idle holder', '{"kind": "idle"}', 120, 'warning', '{}', false);

-- Rules and their streaks change only under the lock of this one row, which is never held with a host's.
CREATE TABLE rule_rounds (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last_at  timestamptz
);
INSERT INTO rule_rounds DEFAULT VALUES;

-- A GPU that matches a rule, or has yet to recover from it. A steady one is not written at each round.
-- Hosts and GPUs are never deleted, and keys to them would lock the whole fleet's rows for a rule that matches it.
CREATE TABLE rule_streaks (
    rule_id bigint REFERENCES rules,
    host_id bigint,
    gpu_id  bigint,
    streak  jsonb NOT NULL,
    firing  boolean NOT NULL GENERATED ALWAYS AS ((streak -> 'firing')::boolean) STORED,
    PRIMARY KEY (rule_id, host_id, gpu_id)
);

-- A host on which a rule fires. It outlives a deleted rule until its incident has been resolved.
CREATE TABLE rule_alarms (
    rule_id     bigint,
    host_id     bigint REFERENCES hosts,
    incident_id bigint REFERENCES incidents,
    -- Whether the incident has yet to catch up with the rule and its streaks.
    outdated    boolean NOT NULL DEFAULT true,
    -- The incident's resolution, once no GPU fires.
    ending      text,
    PRIMARY KEY (rule_id, host_id)
);
CREATE INDEX rule_alarms_outdated ON rule_alarms (host_id) WHERE outdated;

-- A host whose Kubernetes node offers pods fewer GPUs than it has.
CREATE TABLE node_shortfalls (
    host_id     bigint PRIMARY KEY REFERENCES hosts,
    since       timestamptz NOT NULL,
    -- The newest reading that showed it, so that a slower server's older one changes nothing.
    read_at     timestamptz NOT NULL,
    incident_id bigint REFERENCES incidents
);
