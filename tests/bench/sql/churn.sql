-- Runs until the database stops. Each host reports every 10 s. Every second 40 hosts send a status, 70 probes pass, and
-- jobs start or end on 10 hosts. One incident opens and another is resolved every second, or as seldom as the setting
-- bench.incident_seconds says. Each change is announced, as the server's own are.
DO $$
DECLARE
    began timestamptz := clock_timestamp();
    live bigint := (SELECT live FROM bench.size);
    calm integer := coalesce(current_setting('bench.incident_seconds', true)::integer, 1);
    run uuid := gen_random_uuid();
    host bigint;
BEGIN
    FOR tick IN 1..1000000 LOOP
        host = tick * 4801::bigint % live + 1;
        CALL bench.report(tick % 100, 100);
        UPDATE hosts SET status = status WHERE id = ANY(ARRAY[host, host + 1, host + 2, host + 3]);
        UPDATE gpus SET condition = CASE WHEN tick % 7 = 0 THEN 'free' ELSE 'in_use' END
        WHERE host_id = host AND removed_at IS NULL AND quiet_since IS NULL;
        INSERT INTO events (host_id, spool, sequence, boot, at, received_at, kind, source, message, observation)
        SELECT (host + other) % live + 1, run, tick, run, now(), now(), 'probe', 'probe', 'The init probe passed.',
               '{"kind": "probe", "level": "init", "outcome": "pass", "detail": "", "attempts": 1, "duration_ms": 300}'
        FROM generate_series(1, 7) other;
        NOTIFY gpuward, '[{"changed": "fleet"}, {"changed": "events"}]';
        IF tick % (10 * calm) = 0 THEN
            CALL bench.fault(tick * 613::bigint % live + 1);
            UPDATE incidents SET resolved_at = clock_timestamp(), resolution = 'The benchmark ended it.'
            WHERE id = (SELECT min(id + 0) FROM incidents WHERE resolved_at IS NULL);
            NOTIFY gpuward, '[{"changed": "incidents"}]';
        END IF;
        COMMIT;
        PERFORM pg_sleep_until(began + tick * interval '100 ms');
    END LOOP;
END $$;
