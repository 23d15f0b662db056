-- What gpuward may do unasked, what it decided, and when it must keep quiet.

-- One row. Whatever counts against a limit locks it, after the host's row and never before.
CREATE TABLE automation (
    only_row         boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    policies         jsonb NOT NULL DEFAULT '[]',
    limits           jsonb NOT NULL DEFAULT '{}',
    -- Null until someone has chosen.
    holding          boolean,
    stop             jsonb,
    breaker          jsonb,
    -- The breaker counts only what has happened since.
    breaker_reset_at timestamptz
);
INSERT INTO automation DEFAULT VALUES;

-- Each incident's gravest verdict before any repair. The incident's own changes with repairs and reboots,
-- so it cannot tell what a policy would have been faced with.
CREATE TABLE faults (
    incident_id  bigint PRIMARY KEY REFERENCES incidents,
    -- When the server reached this verdict, and when the host had last shown the fault by then.
    heard_at     timestamptz NOT NULL,
    seen_at      timestamptz NOT NULL,
    kind         text NOT NULL,
    code         bigint,
    class        text NOT NULL,
    severity     text NOT NULL,
    recommended  text,
    trusted      boolean NOT NULL,
    of_this_boot boolean NOT NULL,
    muted        boolean NOT NULL,
    -- Whether a maintenance window or a policy has kept news of it from the channels.
    unannounced  boolean NOT NULL DEFAULT false
);
CREATE INDEX faults_time ON faults (heard_at);

-- An incident has no row while no policy matches it and holding leaves it alone.
CREATE TABLE decisions (
    incident_id  bigint PRIMARY KEY REFERENCES incidents,
    at           timestamptz NOT NULL,
    policy       text,
    outcome      text NOT NULL,
    reason       text NOT NULL,
    repair       text,
    held         boolean NOT NULL,
    why_not_held text,
    -- Why its repair could not start when that was last tried, and when to try again.
    obstacle     text,
    retry_at     timestamptz
);

-- The repairs that have been told of a reason to wait, so that they can be woken when it goes.
CREATE TABLE paused_repairs (repair_id bigint PRIMARY KEY REFERENCES repairs);

CREATE TABLE maintenance_windows (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    host_ids      bigint[] NOT NULL,
    labels        jsonb NOT NULL,
    starts_at     timestamptz NOT NULL,
    ends_at       timestamptz NOT NULL CHECK (ends_at >= starts_at),
    reason        text NOT NULL,
    keep_sampling boolean NOT NULL,
    created_by    text NOT NULL,
    ended_by      text
);
CREATE INDEX maintenance_windows_end ON maintenance_windows (ends_at);

CREATE VIEW covered_hosts AS
SELECT id AS window_id, host_id, starts_at, ends_at, keep_sampling FROM maintenance_windows, unnest(host_ids) host_id
UNION
SELECT windows.id, hosts.id, starts_at, ends_at, keep_sampling
FROM maintenance_windows windows JOIN hosts ON hosts.labels @> windows.labels
WHERE windows.labels <> '{}' AND retired_at IS NULL;

-- What each agent was last told about letting go of the driver.
CREATE TABLE standing_aside (
    host_id   bigint PRIMARY KEY REFERENCES hosts,
    run_id    uuid NOT NULL,
    -- Null where it was told to take the driver back.
    until     timestamptz,
    action_id uuid NOT NULL,
    told_at   timestamptz NOT NULL
);

CREATE INDEX holds_incident ON holds (incident_id) WHERE incident_id IS NOT NULL;
