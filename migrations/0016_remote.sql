-- Samples on their way to a remote store. These tables stay empty without one.

-- One row for each frame, until the store has answered for it.
CREATE TABLE remote_queue (
    id          bigint GENERATED ALWAYS AS IDENTITY,
    host_id     bigint NOT NULL,
    received_at timestamptz NOT NULL,
    lane        integer NOT NULL,
    -- How many values it holds.
    size        integer NOT NULL,
    -- Whether a newer frame of its host came before it.
    is_late     boolean NOT NULL,
    data        bytea NOT NULL,
    PRIMARY KEY (lane, is_late, id)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);

-- The store has no sample of a host from before this, and is not asked for one.
CREATE TABLE remote_hosts (
    host_id  bigint PRIMARY KEY,
    first_at timestamptz NOT NULL
);

-- Each host's newest frame. It is unlogged, because its next report replaces what a crash loses.
CREATE UNLOGGED TABLE remote_newest (
    host_id bigint PRIMARY KEY,
    at      timestamptz NOT NULL,
    data    bytea NOT NULL
) WITH (fillfactor = 50, toast_tuple_target = 8160);

-- Until when a server has each lane of the queue to itself. Losing a lease can only repeat a request.
CREATE UNLOGGED TABLE remote_lanes (
    lane         integer PRIMARY KEY,
    leased_until timestamptz
);

-- Where to look for a host's newest frame, whichever way its samples go.
CREATE VIEW recent_frames AS
    SELECT host_id, received_at, last_at, data FROM frames
    UNION ALL SELECT host_id, at, at, data FROM remote_newest;
