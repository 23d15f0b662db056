-- What is wrong, what people make of it, and faults that many hosts share.

CREATE TABLE silences (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- These hosts, and those with all of the labels. With neither, every host.
    host_ids   bigint[] NOT NULL,
    labels     jsonb NOT NULL,
    -- Each is null for any.
    kind       text,
    code       bigint,
    class      text,
    reason     text NOT NULL,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    ends_at    timestamptz NOT NULL,
    ended_by   text
);
CREATE INDEX silences_end ON silences (ends_at);

-- The silences in force over a fault of a host.
CREATE FUNCTION silences_over(at timestamptz, host bigint, host_labels jsonb, of_kind text, of_code bigint, of_class text)
RETURNS SETOF silences LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT * FROM silences
    WHERE ends_at > at
      AND (host = ANY(host_ids) OR host_labels @> labels AND (labels <> '{}' OR host_ids = '{}'))
      AND (kind IS NULL OR kind = of_kind) AND (code IS NULL OR code = of_code) AND (class IS NULL OR class = of_class)
$$;

CREATE TABLE incidents (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Null for an outage or a storm, which is about many hosts.
    host_id      bigint REFERENCES hosts,
    kind         text NOT NULL,
    code         bigint,
    class        text NOT NULL,
    severity     text NOT NULL,
    slots        text[] NOT NULL,
    -- The cards that were in those slots, so that their history goes with them.
    gpu_ids      bigint[] NOT NULL,
    title        text NOT NULL,
    summary      text NOT NULL,
    not_checked  text NOT NULL,
    advice       text NOT NULL,
    affected     jsonb NOT NULL,
    recommended  text,
    trusted      boolean NOT NULL,
    ladder       jsonb NOT NULL,
    notes        jsonb NOT NULL,
    boot         uuid NOT NULL,
    opened_at    timestamptz NOT NULL,
    last_seen_at timestamptz NOT NULL,
    recheck_at   timestamptz,
    resolved_at  timestamptz,
    resolution   text CHECK ((resolution IS NULL) = (resolved_at IS NULL)),
    -- False where a rule or a reading of Kubernetes opened it. The health rules never see such an incident, it lists no
    -- slots and has no row in `faults`, so no GPU's state, policy or record of faults can follow from it.
    diagnosed    boolean NOT NULL DEFAULT true,

    -- The outage or the storm that it is part of.
    parent_id       bigint REFERENCES incidents,
    acknowledged_by text,
    assignee        text,
    -- Null again once the end of the silence has been announced.
    silenced_until  timestamptz,
    false_alarm     boolean NOT NULL DEFAULT false,
    -- Until when the readings behind a false alarm open nothing. Null once the host has stopped showing them.
    dismissed_until timestamptz,

    -- Equal for the incidents that can be one storm.
    likeness      text GENERATED ALWAYS AS (kind || ' ' || coalesce(code::text, '') || ' ' || class) STORED,
    -- When it last became news: it opened, got worse or stopped being muted.
    raised_at     timestamptz,
    -- When its storm took that news in.
    folded_at     timestamptz,
    -- Whether the router has yet to look at it, or at its parent.
    unsettled     boolean NOT NULL DEFAULT false,
    -- Set while a window or a policy keeps its news back: the earliest time to try again.
    put_off_until timestamptz,
    -- Of the silences that match it while it is open, the one that ends last.
    silence_id    bigint REFERENCES silences,
    unsilenced_at timestamptz
);
CREATE INDEX incidents_host ON incidents (host_id, id);
CREATE INDEX incidents_open ON incidents (host_id) WHERE resolved_at IS NULL;
CREATE INDEX incidents_gpus ON incidents USING gin (gpu_ids);
CREATE INDEX incidents_kind ON incidents (kind, id);
CREATE INDEX incidents_class ON incidents (class, id);
CREATE INDEX incidents_by_opening ON incidents (opened_at);
CREATE INDEX incidents_by_gravity ON incidents ((CASE severity WHEN 'info' THEN 0 WHEN 'warning' THEN 1 ELSE 2 END), id);
CREATE INDEX incidents_of_machines ON incidents (id) WHERE class IN ('hardware', 'driver');
CREATE INDEX incidents_by_resolution ON incidents (resolved_at);
CREATE INDEX incidents_children ON incidents (parent_id, resolved_at) WHERE parent_id IS NOT NULL;
CREATE INDEX incidents_silenced ON incidents (silenced_until) WHERE silenced_until IS NOT NULL;
CREATE INDEX incidents_dismissed ON incidents (host_id) WHERE dismissed_until IS NOT NULL;
CREATE INDEX incidents_raised ON incidents (raised_at) WHERE raised_at IS NOT NULL;
CREATE INDEX incidents_unsettled ON incidents (id) WHERE unsettled;
CREATE INDEX incidents_put_off ON incidents (put_off_until) WHERE put_off_until IS NOT NULL AND resolved_at IS NULL;
CREATE INDEX incidents_under_silence ON incidents (silence_id) WHERE silence_id IS NOT NULL;

CREATE TABLE outages (
    incident_id bigint PRIMARY KEY REFERENCES incidents,
    -- In the order in which they went dark. Some may not have been silent for long enough to have an incident.
    host_ids    bigint[] NOT NULL,
    -- What they have in common, in words.
    shared      text[] NOT NULL
);

CREATE TABLE storms (
    incident_id   bigint PRIMARY KEY REFERENCES incidents,
    -- That of its incidents. Null for a mixed storm.
    likeness      text,
    -- A mixed storm holds either information alone or none, so that chatter cannot bury a fault.
    is_minor      boolean NOT NULL,
    first_host_id bigint NOT NULL REFERENCES hosts,
    hosts         integer NOT NULL DEFAULT 0,
    -- What they have in common, in words.
    shared        text[] NOT NULL DEFAULT '{}',
    grows_until   timestamptz NOT NULL,
    -- Null once it is over.
    review_at     timestamptz
);
CREATE INDEX storms_review ON storms (review_at) WHERE review_at IS NOT NULL;
