-- One repair on many hosts, a wave at a time.

CREATE TABLE rollouts (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    request      jsonb NOT NULL,
    wave_size    integer NOT NULL,
    canary       boolean NOT NULL,
    skip_blocked boolean NOT NULL,
    state        text NOT NULL,
    detail       text,
    wave         integer NOT NULL DEFAULT 0,
    started_by   text NOT NULL,
    started_at   timestamptz NOT NULL,
    ended_at     timestamptz
);

-- A host's part in a rollout. The hosts are fixed at the start, so one that gains a label later is left alone.
CREATE TABLE turns (
    rollout_id  bigint NOT NULL REFERENCES rollouts,
    position    integer NOT NULL,
    host_id     bigint NOT NULL REFERENCES hosts,
    incident_id bigint REFERENCES incidents,
    -- Set when its wave begins, and not before: a canary that is skipped makes the next host the canary.
    wave        integer,
    state       text NOT NULL DEFAULT 'pending',
    detail      text,
    repair_id   bigint REFERENCES repairs,
    PRIMARY KEY (rollout_id, position)
);
CREATE INDEX turns_state ON turns (rollout_id, state, wave);
CREATE INDEX turns_running ON turns (repair_id) WHERE state = 'running';
