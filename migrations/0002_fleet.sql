-- Hosts and the GPUs that they are expected to have. Whatever changes a host's state locks its row first.

CREATE TABLE hosts (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name            text COLLATE "C" NOT NULL,
    simulated       boolean NOT NULL,
    credential_hash bytea NOT NULL UNIQUE,
    revoked         boolean NOT NULL DEFAULT false,
    enrolled_at     timestamptz NOT NULL,
    retired_at      timestamptz,
    inventory       jsonb NOT NULL DEFAULT '{}',
    status          jsonb NOT NULL DEFAULT '{}',
    -- What people have set. A null hides a label of the agent's.
    label_overrides jsonb NOT NULL DEFAULT '{}',
    -- The labels that count. Nothing reads the inventory's own.
    labels          jsonb NOT NULL GENERATED ALWAYS AS
                    (jsonb_strip_nulls(coalesce(inventory -> 'labels', '{}') || label_overrides)) STORED,
    -- The run that sent the inventory and the status.
    state_run       uuid,
    last_resume_at  timestamptz,
    -- Whether diagnosis has been told that it stopped reporting.
    silent          boolean NOT NULL DEFAULT false,
    -- When a rule or a repair's deadline next needs a look at it.
    review_at       timestamptz,
    -- NVML names no version while the libraries differ from the module, but the survey does.
    loaded_version  text GENERATED ALWAYS AS
                    (coalesce(status #>> '{survey, driver, loaded_version}', inventory #>> '{versions, driver}')) STORED
);
CREATE UNIQUE INDEX hosts_name_in_use ON hosts (name) WHERE retired_at IS NULL;
CREATE INDEX hosts_name ON hosts (name);
CREATE INDEX hosts_review ON hosts (review_at) WHERE review_at IS NOT NULL;

-- The run of its agent whose reports are being accepted. Every report updates this row, so it is
-- narrow, has room on its page and has no index on what changes.
CREATE TABLE liveness (
    host_id        bigint PRIMARY KEY REFERENCES hosts,
    run_id         uuid NOT NULL,
    run_started    bigint NOT NULL,
    boot_id        uuid NOT NULL,
    sequence       bigint NOT NULL,
    stopped        boolean NOT NULL,
    -- When its last report was sent, in microseconds since the boot, and when that arrived.
    last_sent      bigint NOT NULL,
    last_report_at timestamptz NOT NULL,
    -- When a server was last too busy or unable to take one, which is no silence of the host's.
    turned_away_at timestamptz,
    -- Its newest sample, as far as maps and tables need it. Here it costs no further row or statement.
    sampled_at     timestamptz,
    readings       bytea
) WITH (fillfactor = 50);

-- Runs that another has followed, kept so that their reports cannot be replayed.
CREATE TABLE past_runs (
    host_id  bigint REFERENCES hosts,
    run_id   uuid,
    sequence bigint NOT NULL,
    PRIMARY KEY (host_id, run_id)
);

-- When each boot began, by the server's clock. A record's time is this plus its time since boot.
CREATE TABLE boots (
    host_id    bigint REFERENCES hosts,
    boot_id    uuid,
    began_at   timestamptz NOT NULL,
    -- Pairs of an earlier began_at and the time since the boot up to which samples are still dated by it.
    superseded jsonb NOT NULL DEFAULT '[]',
    PRIMARY KEY (host_id, boot_id)
);

CREATE TABLE claims (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind          text NOT NULL,
    holder_id     bigint NOT NULL REFERENCES hosts,
    -- Null where the claimant is not a host of its own yet.
    claimant_id   bigint REFERENCES hosts,
    -- What tells this claim from others of its kind: a credential's hash, a run, a name or a UUID.
    subject       text NOT NULL,
    summary       text NOT NULL,
    decision      text CHECK (decision IN ('accepted', 'dismissed')),
    first_seen_at timestamptz NOT NULL,
    last_seen_at  timestamptz NOT NULL
);
CREATE UNIQUE INDEX claims_identity ON claims (kind, holder_id, subject, coalesce(claimant_id, 0));
CREATE INDEX claims_claimant ON claims (claimant_id);

CREATE TABLE gpus (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    uuid       text UNIQUE,
    public_id  text GENERATED ALWAYS AS (coalesce(uuid, 'slot-' || id::text)) STORED UNIQUE,
    -- Where it is expected or, once removed, where it was last.
    host_id    bigint NOT NULL REFERENCES hosts,
    pci        text COLLATE "C" NOT NULL,
    removed_at timestamptz,
    card       jsonb,
    -- What its host last said of it, before holds, incidents and staleness are counted.
    condition  text NOT NULL DEFAULT 'unread' CHECK (condition IN ('missing', 'unread', 'free', 'in_use')),
    quiet_since timestamptz
);
CREATE UNIQUE INDEX gpus_slot ON gpus (host_id, pci) WHERE removed_at IS NULL;
CREATE INDEX gpus_peers ON gpus ((card ->> 'model'), id) WHERE removed_at IS NULL;
CREATE INDEX gpus_removed ON gpus (removed_at) WHERE removed_at IS NOT NULL;

-- The transaction that last changed each host or its GPUs. A server's census reads only the hosts that it has not seen.
CREATE TABLE host_revisions (
    host_id    bigint PRIMARY KEY,
    revised_by xid8 NOT NULL
);
CREATE INDEX host_revisions_order ON host_revisions (revised_by);

CREATE FUNCTION note_revision() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    host bigint;
BEGIN
    IF TG_TABLE_NAME = 'hosts' THEN host = NEW.id;
    ELSIF TG_NAME = 'gpus_taken' THEN host = OLD.host_id;
    ELSE host = NEW.host_id; END IF;
    INSERT INTO host_revisions AS known VALUES (host, pg_current_xact_id())
    ON CONFLICT (host_id) DO UPDATE SET revised_by = excluded.revised_by WHERE known.revised_by <> excluded.revised_by;
    RETURN NULL;
END
$$;
CREATE TRIGGER hosts_revised AFTER INSERT OR UPDATE OF name, simulated, revoked, retired_at, inventory, status, label_overrides
    ON hosts FOR EACH ROW EXECUTE FUNCTION note_revision();
CREATE TRIGGER gpus_revised AFTER INSERT OR UPDATE ON gpus FOR EACH ROW EXECUTE FUNCTION note_revision();
-- Where two hosts take one card at the same moment, the first loses it without its having been removed.
CREATE TRIGGER gpus_taken AFTER UPDATE OF host_id ON gpus FOR EACH ROW
    WHEN (OLD.removed_at IS NULL AND OLD.host_id <> NEW.host_id) EXECUTE FUNCTION note_revision();

-- Telemetry is stored by slot. This is how a card's history follows it.
CREATE TABLE placements (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    gpu_id  bigint NOT NULL REFERENCES gpus,
    host_id bigint NOT NULL REFERENCES hosts,
    pci     text COLLATE "C" NOT NULL,
    since   timestamptz NOT NULL,
    until   timestamptz,
    -- The first card in a slot also owns what its agent spooled there before it could report.
    first_in_slot boolean NOT NULL
);
CREATE INDEX placements_gpu ON placements (gpu_id);
CREATE INDEX placements_slot ON placements (host_id, pci);

-- The latest probe that ran, for each level and slot. A probe of the whole host has the slot ''.
CREATE TABLE probes (
    host_id bigint REFERENCES hosts,
    level   text,
    slot    text,
    at      timestamptz NOT NULL,
    boot    uuid NOT NULL,
    result  jsonb NOT NULL,
    PRIMARY KEY (host_id, level, slot)
);

-- A row for each version that a part of a host has had. The first of a part has no `before`.
CREATE TABLE host_versions (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    host_id bigint NOT NULL REFERENCES hosts,
    at      timestamptz NOT NULL,
    part    text NOT NULL,
    before  text,
    version text NOT NULL
);
CREATE INDEX host_versions_part ON host_versions (host_id, part, id);

-- Written only when a layer stops passing, so a healthy host costs no write.
CREATE TABLE last_passes (
    host_id bigint REFERENCES hosts,
    layer   text,
    at      timestamptz NOT NULL,
    PRIMARY KEY (host_id, layer)
);
