-- What is done about an incident.

CREATE TABLE repairs (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    incident_id   bigint REFERENCES incidents,
    host_id       bigint NOT NULL REFERENCES hosts,
    repair        text NOT NULL,
    arguments     jsonb NOT NULL DEFAULT '{}',
    -- The boot in which it began.
    boot          uuid NOT NULL,
    slots         text[] NOT NULL,
    state         text NOT NULL,
    steps         jsonb NOT NULL,
    conclusion    text,
    -- Whether it ran and its host was no better, which alone leads up the ladder.
    did_not_cure  boolean NOT NULL DEFAULT false,
    next          text,
    host_not_back boolean NOT NULL DEFAULT false,
    origin        text NOT NULL,
    started_by    text NOT NULL,
    started_at    timestamptz NOT NULL,
    ended_at      timestamptz
);
CREATE UNIQUE INDEX repairs_one_at_a_time ON repairs (host_id) WHERE state = 'running';
CREATE INDEX repairs_incident ON repairs (incident_id);
CREATE INDEX repairs_host ON repairs (host_id, id);
CREATE INDEX repairs_by_end ON repairs (ended_at);

CREATE TABLE actions (
    id        uuid PRIMARY KEY,
    host_id   bigint NOT NULL REFERENCES hosts,
    repair_id bigint REFERENCES repairs,
    action    jsonb NOT NULL,
    -- Whether the agent should still be given it.
    offered   boolean NOT NULL DEFAULT true,
    result    jsonb
);
CREATE UNIQUE INDEX actions_offered ON actions (host_id) WHERE offered;

CREATE TABLE holds (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    host_id     bigint NOT NULL REFERENCES hosts,
    -- Null for the whole host.
    pci         text COLLATE "C",
    owner       text NOT NULL,
    reason      text NOT NULL,
    incident_id bigint REFERENCES incidents,
    repair_id   bigint REFERENCES repairs,
    since       timestamptz NOT NULL,
    released_at timestamptz
);
CREATE INDEX holds_active ON holds (host_id) WHERE released_at IS NULL;
CREATE INDEX holds_host ON holds (host_id, id);
CREATE INDEX holds_by_release ON holds (released_at);
