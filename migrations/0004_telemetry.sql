-- Samples, in the formats of crates/chunks. No foreign keys: each would cost a lookup for every report.
-- The bytes are compressed already, so their storage is EXTERNAL, which also lets a part be read alone.

-- One row for each report. Partitions go by the hour of arrival and not of the samples, so a late
-- backlog never needs a partition that has been dropped. The server makes and drops them.
CREATE TABLE frames (
    -- A prompt report counts as received at its last sample, which keeps it in that sample's hour.
    received_at timestamptz NOT NULL,
    host_id     bigint NOT NULL,
    first_at    timestamptz NOT NULL,
    last_at     timestamptz NOT NULL,
    data        bytea NOT NULL
) PARTITION BY RANGE (received_at);
ALTER TABLE frames ALTER data SET STORAGE EXTERNAL;
CREATE INDEX frames_host ON frames (host_id, last_at);

-- The partition that is being packed, and the last of its hosts that is done. A packer locks this one row.
CREATE TABLE packing (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    hour     timestamptz,
    host_id  bigint NOT NULL DEFAULT 0
);
INSERT INTO packing DEFAULT VALUES;

-- What the database's clock last showed that was believed, and since when it has been too far ahead of that.
CREATE TABLE steady_clock (
    only_row      boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    believed      timestamptz NOT NULL DEFAULT now(),
    doubted_since timestamptz
);
INSERT INTO steady_clock DEFAULT VALUES;

-- An hour of one host's samples. Metric n, counted from 1, is the bytes from bounds[n] to bounds[n + 1].
-- By default a fifth of these tables would expire before any of that room could be used again.
CREATE TABLE chunks (
    host_id bigint,
    hour    timestamptz,
    head    bytea NOT NULL,
    bounds  integer[] NOT NULL,
    data    bytea NOT NULL,
    PRIMARY KEY (host_id, hour)
) WITH (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
ALTER TABLE chunks ALTER head SET STORAGE EXTERNAL, ALTER bounds SET STORAGE PLAIN, ALTER data SET STORAGE EXTERNAL;
CREATE INDEX chunks_age ON chunks (hour);

-- A host's hourly summaries: one row for each hour of today, which become one row when the day is packed.
CREATE TABLE rollups (
    host_id bigint,
    -- For a day, its midnight in UTC.
    hour    timestamptz,
    is_day  boolean NOT NULL,
    head    bytea NOT NULL,
    bounds  integer[] NOT NULL,
    data    bytea NOT NULL,
    PRIMARY KEY (host_id, hour)
) WITH (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
ALTER TABLE rollups ALTER head SET STORAGE EXTERNAL, ALTER bounds SET STORAGE PLAIN, ALTER data SET STORAGE EXTERNAL;
CREATE INDEX rollups_age ON rollups (hour);

-- Rows of chunks and rollups as they were when the packer found them damaged. Nothing reads or deletes them.
CREATE TABLE damaged_samples (
    host_id bigint,
    hour    timestamptz,
    source  text CHECK (source IN ('chunks', 'rollups')),
    head    bytea NOT NULL,
    bounds  integer[] NOT NULL,
    data    bytea NOT NULL,
    PRIMARY KEY (host_id, hour, source)
);
