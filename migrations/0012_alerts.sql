-- Where notices go, and the outbox that holds them until they have arrived.

CREATE TABLE channels (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name            text NOT NULL UNIQUE,
    kind            text NOT NULL,
    url             text NOT NULL,
    -- The other instances of an Alertmanager cluster.
    peers           text[] NOT NULL DEFAULT '{}',
    routing_key     text,
    destination     text NOT NULL,
    -- In PagerDuty's keys, so that two sites on one service cannot resolve each other's alerts.
    namespace       uuid NOT NULL DEFAULT gen_random_uuid(),
    -- Kept as it is, since every delivery is signed with it.
    signing_key     bytea NOT NULL,
    -- After a rotation the key before it signs too, for a while.
    old_signing_key bytea,
    rotated_at      timestamptz,
    topics          text[] NOT NULL,
    min_severity    text NOT NULL,
    -- Empty for all.
    classes         text[] NOT NULL DEFAULT '{}',
    -- What a host's labels must contain.
    labels          jsonb NOT NULL DEFAULT '{}',
    remind_minutes  integer,
    disabled_reason text,
    last_error      text,
    -- No server starts a request before this. It is how a service's rate holds across servers.
    ready_at        timestamptz NOT NULL DEFAULT 'epoch',
    -- When the latest requests began, oldest first, for a service with a quota.
    recent_requests timestamptz[] NOT NULL DEFAULT '{}',
    -- When Alertmanager was last sent everything that is firing.
    refreshed_at    timestamptz NOT NULL DEFAULT 'epoch'
);
-- Two would each cut the power.
CREATE UNIQUE INDEX channels_one_power_cycle ON channels (kind) WHERE kind = 'power-cycle';

-- The outbox. A row is written in the transaction that makes the change that it tells of.
CREATE TABLE deliveries (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    message_id      uuid NOT NULL DEFAULT gen_random_uuid(),
    channel_id      bigint NOT NULL REFERENCES channels ON DELETE CASCADE,
    -- Null for a notice about the fleet.
    host_id         bigint REFERENCES hosts,
    incident_id     bigint REFERENCES incidents,
    kind            text NOT NULL,
    -- Only in an incident's own notices: how severe the channel was told that it is.
    severity        text,
    -- Only in a power cycle: the repair that asks for it, and when it is too late.
    repair_id       bigint REFERENCES repairs,
    expires_at      timestamptz,
    -- Text and not jsonb, so that every attempt sends the same bytes.
    body            text NOT NULL,
    state           text NOT NULL DEFAULT 'pending',
    attempts        integer NOT NULL DEFAULT 0,
    -- The attempts that count towards giving up. Being told to slow down does not.
    failures        integer NOT NULL DEFAULT 0,
    -- Whether next_attempt_at is the end of a server's claim on it.
    is_claimed      boolean NOT NULL DEFAULT false,
    last_error      text,
    created_at      timestamptz NOT NULL,
    next_attempt_at timestamptz CHECK ((next_attempt_at IS NOT NULL) = (state = 'pending'))
);
CREATE INDEX deliveries_due ON deliveries (channel_id, next_attempt_at) WHERE state = 'pending';
CREATE INDEX deliveries_queue ON deliveries (channel_id, coalesce(host_id, 0), id) WHERE state = 'pending';
CREATE INDEX deliveries_perishable ON deliveries (expires_at) WHERE state = 'pending' AND expires_at IS NOT NULL;
CREATE INDEX deliveries_incident ON deliveries (incident_id, channel_id);
CREATE INDEX deliveries_channel ON deliveries (channel_id, id);
CREATE INDEX deliveries_holds ON deliveries (channel_id, host_id, id) WHERE kind LIKE 'hold.%';
CREATE INDEX deliveries_age ON deliveries (created_at);

-- What each Alertmanager has been told. It forgets an alert that is not sent again with the same labels.
CREATE TABLE alertmanager_alerts (
    channel_id  bigint NOT NULL REFERENCES channels ON DELETE CASCADE,
    thread      text NOT NULL,
    severity    text NOT NULL,
    incident_id bigint REFERENCES incidents,
    labels      jsonb NOT NULL,
    annotations jsonb NOT NULL,
    url         text NOT NULL,
    starts_at   timestamptz NOT NULL,
    -- Null while it fires with no end in sight.
    ends_at     timestamptz,
    PRIMARY KEY (channel_id, thread, severity)
);

-- Each host's latest call for a person that a maintenance window or a silence has muted, kept for its end.
CREATE TABLE muted_notices (
    host_id     bigint PRIMARY KEY REFERENCES hosts,
    incident_id bigint REFERENCES incidents,
    kind        text NOT NULL,
    summary     text NOT NULL
);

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
