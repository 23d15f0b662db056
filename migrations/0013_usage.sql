-- Who used which GPU when, and where the fleet's GPU-hours went.

CREATE TABLE jobs (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- What its processes have in common. A later job may have the same.
    key          text NOT NULL,
    kind         text NOT NULL,
    name         text NOT NULL,
    owner        text,
    simulated    boolean NOT NULL,
    started_at   timestamptz NOT NULL,
    -- The end of its last use that is no longer kept. Reports never write here, so its hosts do not queue.
    last_seen_at timestamptz NOT NULL
);
-- Hash indexes take text of any length.
CREATE INDEX jobs_key ON jobs USING hash (key);
CREATE INDEX jobs_owner ON jobs USING hash (owner);
CREATE INDEX jobs_kind ON jobs (kind, id);
CREATE INDEX jobs_age ON jobs (last_seen_at);

-- What a host said of a GPU, from one change to the next: a row for each job on it, or one with none.
-- Time with no row has no data. An open row holds only up to its host's last report.
CREATE TABLE uses (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    host_id  bigint NOT NULL REFERENCES hosts,
    pci      text COLLATE "C" NOT NULL,
    gpu_id   bigint NOT NULL REFERENCES gpus,
    account  text NOT NULL CHECK (account IN ('working', 'idle', 'free', 'missing')),
    job_id   bigint REFERENCES jobs CHECK ((job_id IS NOT NULL) = (account IN ('working', 'idle'))),
    since    timestamptz NOT NULL,
    until    timestamptz
);
CREATE INDEX uses_open ON uses (host_id) WHERE until IS NULL;
CREATE INDEX uses_end ON uses (until) WHERE until IS NOT NULL;
CREATE INDEX uses_host ON uses (host_id, job_id) WHERE job_id IS NOT NULL;
CREATE INDEX uses_job ON uses (job_id, until) WHERE job_id IS NOT NULL;

-- The ledger is written by the bookkeeper alone, under the lock of this one row.
CREATE TABLE ledger (
    only_row  boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Everything before this is counted, and is never counted again.
    closed_at timestamptz
);
INSERT INTO ledger DEFAULT VALUES;

CREATE TABLE ledger_fleet (
    hour      timestamptz NOT NULL,
    simulated boolean NOT NULL,
    account   text NOT NULL,
    kind      text,
    code      bigint,
    class     text,
    seconds   double precision NOT NULL
);
CREATE UNIQUE INDEX ledger_fleet_line
    ON ledger_fleet (hour, simulated, account, coalesce(kind, ''), coalesce(code, -1), coalesce(class, ''));

-- GPU-seconds by the hour and again by the day, so that a month is some 30 rows of a job.
CREATE TABLE ledger_jobs (
    daily   boolean,
    start   timestamptz,
    job_id  bigint,
    working double precision NOT NULL,
    idle    double precision NOT NULL,
    PRIMARY KEY (daily, start, job_id)
) WITH (fillfactor = 80);
-- The second condition keeps the planner from reading all of it for a range of days.
CREATE INDEX ledger_jobs_life ON ledger_jobs (job_id) WHERE daily AND job_id IS NOT NULL;

-- Schedulers say only what is held now, so the bookkeeper notes when it saw that begin and end.
CREATE TABLE ledger_outside_holds (
    host_id bigint NOT NULL REFERENCES hosts,
    since   timestamptz NOT NULL,
    until   timestamptz
);
