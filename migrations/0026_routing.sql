-- Who has been told what, silences, storms and the heartbeat.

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

ALTER TABLE incidents
    -- Equal for the incidents that can be one storm.
    ADD likeness      text GENERATED ALWAYS AS (kind || ' ' || coalesce(code::text, '') || ' ' || class) STORED,
    -- When it last became news: it opened, got worse or stopped being muted.
    ADD raised_at     timestamptz,
    -- When its storm took that news in.
    ADD folded_at     timestamptz,
    -- Whether the router has yet to look at it, or at its parent.
    ADD unsettled     boolean NOT NULL DEFAULT false,
    -- Set while a window or a policy keeps its news back: the earliest time to try again.
    ADD put_off_until timestamptz,
    -- Of the silences that match it while it is open, the one that ends last.
    ADD silence_id    bigint REFERENCES silences,
    ADD unsilenced_at timestamptz;
CREATE INDEX incidents_raised ON incidents (raised_at) WHERE raised_at IS NOT NULL;
CREATE INDEX incidents_unsettled ON incidents (id) WHERE unsettled;
CREATE INDEX incidents_put_off ON incidents (put_off_until) WHERE put_off_until IS NOT NULL AND resolved_at IS NULL;
CREATE INDEX incidents_under_silence ON incidents (silence_id) WHERE silence_id IS NOT NULL;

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

-- The channels that have heard of an incident and not yet of its end.
CREATE TABLE announcements (
    incident_id bigint REFERENCES incidents,
    channel_id  bigint REFERENCES channels ON DELETE CASCADE,
    severity    text NOT NULL,
    opened_at   timestamptz NOT NULL,
    told_at     timestamptz NOT NULL,
    digested_at timestamptz,
    reminded_at timestamptz,
    -- When a reminder was last considered, so that one that is not owed is not considered every second.
    checked_at  timestamptz NOT NULL DEFAULT 'epoch',
    PRIMARY KEY (incident_id, channel_id)
);
CREATE INDEX announcements_told ON announcements (channel_id, told_at);
CREATE INDEX announcements_reminded ON announcements (channel_id, reminded_at) WHERE reminded_at IS NOT NULL;

CREATE TABLE heartbeat (
    only_row        boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    url             text NOT NULL,
    destination     text NOT NULL,
    every_seconds   integer NOT NULL,
    next_at         timestamptz NOT NULL,
    last_success_at timestamptz,
    last_error      text
);
