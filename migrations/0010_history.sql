-- What each card has been through, kept for as long as the fleet is.

CREATE TABLE gpu_tests (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    gpu_id       bigint NOT NULL REFERENCES gpus,
    -- Where the card was, and what it ran under, at the time.
    host_id      bigint NOT NULL REFERENCES hosts,
    pci          text COLLATE "C" NOT NULL,
    simulated    boolean NOT NULL,
    model        text,
    driver       text,
    gpus_in_host integer NOT NULL,
    at           timestamptz NOT NULL,
    received_at  timestamptz NOT NULL,
    result       jsonb NOT NULL,
    -- By what was known when it came in. Only a test that passed is a baseline for others.
    verdict      text NOT NULL,
    judgements   jsonb NOT NULL
);
CREATE INDEX gpu_tests_card ON gpu_tests (gpu_id, at, id);
CREATE INDEX gpu_tests_peers ON gpu_tests (model, simulated, at) WHERE verdict = 'passed';
CREATE INDEX gpu_tests_failed ON gpu_tests (at) WHERE verdict = 'failed';

CREATE TABLE acceptances (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name         text,
    test_seconds integer NOT NULL,
    started_by   text NOT NULL,
    started_at   timestamptz NOT NULL,
    cancelled_by text,
    ended_at     timestamptz
);

-- A host's part in an acceptance run. It changes only under that host's lock.
CREATE TABLE candidates (
    acceptance_id bigint NOT NULL REFERENCES acceptances,
    position      integer NOT NULL,
    host_id       bigint NOT NULL REFERENCES hosts,
    state         text NOT NULL DEFAULT 'pending',
    detail        text,
    repair_id     bigint REFERENCES repairs,
    -- A copy, so that the report stays as it was when cards move or later tests come in.
    gpus          jsonb NOT NULL DEFAULT '[]',
    -- Whether it has been judged against the run's other hosts.
    compared      boolean NOT NULL DEFAULT false,
    PRIMARY KEY (acceptance_id, position)
);

CREATE TABLE offender_decisions (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Null for a decision about the slot.
    gpu_id      bigint REFERENCES gpus,
    host_id     bigint NOT NULL REFERENCES hosts,
    pci         text COLLATE "C" NOT NULL,
    disposition text NOT NULL,
    note        text NOT NULL,
    decided_by  text NOT NULL,
    decided_at  timestamptz NOT NULL
);
CREATE INDEX offender_decisions_card ON offender_decisions (gpu_id, id);
CREATE INDEX offender_decisions_slot ON offender_decisions (host_id, pci, id) WHERE gpu_id IS NULL;
