-- What happened on each host, and the fleet's error history.

-- Runs of letters and digits, since PostgreSQL's own parser keeps paths and addresses whole.
CREATE FUNCTION words_of(message text, meaning text) RETURNS tsvector LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT array_to_tsvector(array_remove(
        regexp_split_to_array(lower(left(message, 2000) || ' ' || coalesce(meaning, '') COLLATE "C"), '[^a-z0-9]+'), ''))
$$;

-- Most events only say that a probe found nothing. They are in few indexes, and are not kept for long.
CREATE FUNCTION is_routine(kind text, observation jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT kind = 'probe' AND observation ->> 'outcome' IN ('pass', 'skipped')
$$;

CREATE TABLE events (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    host_id         bigint NOT NULL REFERENCES hosts,
    spool           uuid NOT NULL,
    sequence        bigint NOT NULL,
    boot            uuid NOT NULL,
    kernel_sequence bigint,
    at              timestamptz NOT NULL,
    received_at     timestamptz NOT NULL,
    kind            text NOT NULL,
    source          text NOT NULL,
    code            bigint,
    pci             text COLLATE "C",
    message         text NOT NULL,
    meaning         text,
    class           text,
    -- How many lines of a flood it stands for.
    count           bigint NOT NULL DEFAULT 1,
    -- As the agent sent it, so that later rules can read it again.
    observation     jsonb NOT NULL,
    incident_id     bigint REFERENCES incidents,
    -- As they were when the event came, so that an upgrade does not inherit the old driver's errors.
    model           text,
    driver          text,
    routine         boolean NOT NULL GENERATED ALWAYS AS (is_routine(kind, observation)) STORED,
    -- Stored, so that the planner knows which words are rare, and a scan does not split each line again.
    words           tsvector GENERATED ALWAYS AS
                    (CASE WHEN NOT is_routine(kind, observation) THEN words_of(message, meaning) END) STORED,
    UNIQUE (host_id, spool, sequence)
);
-- An agent that lost its cursor reads the same kernel records again, under new keys. The text is part
-- of the key because a file of records may span boots, and so repeat a number.
CREATE UNIQUE INDEX events_kernel_record ON events (host_id, boot, kernel_sequence, md5(message))
    WHERE kernel_sequence IS NOT NULL;
CREATE INDEX events_time ON events (at, id);
CREATE INDEX events_host ON events (host_id, at, id);
CREATE INDEX events_incident ON events (incident_id, at, id) WHERE incident_id IS NOT NULL;
-- One for each filter, so that a rare value is as quick as a common one.
CREATE INDEX events_notable ON events (at) WHERE NOT routine;
CREATE INDEX events_notable_on_host ON events (host_id, at) WHERE NOT routine;
CREATE INDEX events_kind ON events (kind, at) WHERE NOT routine;
CREATE INDEX events_class ON events (class, at) WHERE NOT routine;
CREATE INDEX events_code ON events (code, at) WHERE NOT routine;
CREATE INDEX events_model ON events (model, at) WHERE NOT routine;
CREATE INDEX events_driver ON events (driver, at) WHERE NOT routine;
CREATE INDEX events_words ON events USING gin (words) WHERE NOT routine;

-- The id up to which old events have been deleted, so that those that stay are passed over only once.
CREATE TABLE event_marks (
    routine   boolean PRIMARY KEY,
    pruned_to bigint NOT NULL DEFAULT 0
);
INSERT INTO event_marks VALUES (false), (true);

CREATE FUNCTION words_in_both(one tsvector, other tsvector) RETURNS tsvector LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT CASE WHEN one = other THEN one
                ELSE ts_delete(one, tsvector_to_array(ts_delete(one, tsvector_to_array(other)))) END
$$;
CREATE AGGREGATE words_in_all(tsvector) (SFUNC = words_in_both, STYPE = tsvector);

-- Errors by five minutes. A large history is mostly floods of one line, and each is a few rows here.
CREATE TABLE error_counts (
    at           timestamptz NOT NULL,
    host_id      bigint NOT NULL,
    errors       bigint NOT NULL,
    -- Whether any of its lines has more than the common words.
    is_varied    boolean NOT NULL,
    kind         text NOT NULL,
    class        text NOT NULL,
    code         bigint,
    model        text,
    driver       text,
    meaning      text,
    -- Those that all its lines have. A search that they satisfy need not read the events.
    common_words tsvector NOT NULL
);
CREATE UNIQUE INDEX error_counts_key
    ON error_counts (at, host_id, kind, class, coalesce(code, -1), coalesce(model, ''), coalesce(driver, ''));

CREATE FUNCTION count_errors() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Most reports have none, and this costs less than to begin the statement below.
    IF NOT EXISTS (SELECT FROM stored WHERE class IS NOT NULL) THEN RETURN NULL; END IF;
    INSERT INTO error_counts AS known (at, host_id, kind, class, code, model, driver, meaning, errors, common_words, is_varied)
    SELECT date_bin('5 minutes', at, 'epoch'), host_id, kind, class, code, nullif(model, ''), nullif(driver, ''),
           min(meaning), sum(count), words_in_all(words), max(length(words)) > length(words_in_all(words))
    FROM stored WHERE class IS NOT NULL AND NOT routine GROUP BY 1, 2, 3, 4, 5, 6, 7
    ON CONFLICT (at, host_id, kind, class, coalesce(code, -1), coalesce(model, ''), coalesce(driver, ''))
    DO UPDATE SET errors = known.errors + excluded.errors,
                  common_words = words_in_both(known.common_words, excluded.common_words),
                  is_varied = known.is_varied OR excluded.is_varied OR known.common_words <> excluded.common_words;
    RETURN NULL;
END
$$;
CREATE TRIGGER events_counted AFTER INSERT ON events REFERENCING NEW TABLE AS stored
    FOR EACH STATEMENT EXECUTE FUNCTION count_errors();
