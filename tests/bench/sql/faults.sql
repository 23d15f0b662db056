-- 90 days of the faults of fleet.sql's hosts, and what was done about them. For each 100,000 GPUs there are 2,000
-- bursts of Xids a day, and a third of those open an incident. 50 a day are the hardware's, as in published records.

CREATE TABLE bench.xids (code, class, meaning, detail, share) AS VALUES
    (13, 'application', 'Graphics engine exception', 'Graphics SM Warp Exception on (GPC 3, TPC 1, SM 0): Out Of Range Address', int4range(0, 300)),
    (31, 'application', 'GPU memory page fault', 'Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS faulted @ 0x7f3a_5c000000', int4range(300, 750)),
    (43, 'application', 'GPU stopped processing', 'Ch 00000008', int4range(750, 925)),
    (79, 'hardware', 'GPU has fallen off the bus', 'GPU has fallen off the bus.', int4range(925, 950)),
    (48, 'hardware', 'Double-bit ECC error', 'An uncorrectable double bit error (DBE) has been detected on GPU', int4range(950, 985)),
    (119, 'driver', 'GSP RPC timeout', 'Timeout after 6s of waiting for RPC response from GPU0 GSP', int4range(985, 1000));

-- Half of the hardware's faults are on one host in twenty.
CREATE TABLE bench.bursts AS
SELECT burst, at, host, bench.slot(gpu) AS pci, (host - 1) * 8 + gpu + 1 AS gpu_id, code, class, meaning, detail,
       CASE WHEN burst % 3 = 0 THEN burst / 3 END AS incident
FROM (SELECT burst, now() - interval '2 hours' - interval '90 days' * (1 - burst / (hosts * 14.4)) AS at, live,
             abs(hashint8(burst)) % 1000 AS lot, abs(hashint8(-burst)) AS chance
      FROM bench.size, generate_series(1, hosts * 144 / 10) burst) drawn
JOIN bench.xids ON share @> lot,
LATERAL (SELECT CASE WHEN lot >= 925 AND burst % 2 = 0 THEN chance % (live / 20) * 20 + 1 ELSE chance % live + 1 END AS host,
                chance / live % 8 AS gpu) place;

INSERT INTO placements (gpu_id, host_id, pci, since, first_in_slot)
SELECT id, host_id, pci, now() - interval '100 days', true FROM gpus;

INSERT INTO incidents (host_id, kind, code, class, severity, slots, gpu_ids, title, summary, not_checked, advice, affected,
                       trusted, ladder, notes, boot, opened_at, last_seen_at, resolved_at, resolution)
SELECT host, 'xid', code, class, CASE class WHEN 'application' THEN 'info' ELSE 'critical' END, ARRAY[pci], ARRAY[gpu_id],
       meaning, repeat('The benchmark made this up. ', 10), '', repeat('It would say what to do here. ', 6),
       jsonb_build_array(jsonb_build_object('pid', 4242, 'user', bench.user_of(burst), 'slurm_job', burst::text)),
       true, '[]', '{}', md5(host::text)::uuid, at, at, at + interval '1 minute' * (10 + burst % 100), 'The benchmark ended it.'
FROM bench.bursts WHERE incident IS NOT NULL ORDER BY burst;

INSERT INTO repairs (incident_id, host_id, repair, boot, slots, state, steps, origin, started_by, started_at, ended_at)
SELECT id, host_id, 'reboot', boot, slots, CASE WHEN id % 10 = 0 THEN 'failed' ELSE 'succeeded' END,
       (SELECT jsonb_agg(jsonb_build_object('kind', kind, 'title', kind, 'state', 'done', 'started_at', opened_at, 'ended_at', resolved_at))
        FROM unnest('{hold,save_evidence,act,wait_for_boot,verify,release}'::text[]) kind),
       'person', 'ada', opened_at, resolved_at
FROM incidents WHERE class <> 'application' ORDER BY id;

-- The latest hundred are still held.
INSERT INTO holds (host_id, owner, reason, incident_id, repair_id, since, released_at)
SELECT host_id, 'ada', 'A repair', incident_id, id, started_at, CASE WHEN id <= max(id) OVER () - 100 THEN ended_at END
FROM repairs ORDER BY id;

INSERT INTO audit_log (at, actor, action, summary, host_id, incident_id)
SELECT * FROM (
    SELECT enrolled_at AS at, 'token:join', 'host.enrolled', 'Enrolled ' || name, id, NULL::bigint FROM hosts
    UNION ALL
    SELECT at, 'gpuward', action, title, host_id, id
    FROM incidents, LATERAL (VALUES (opened_at, 'incident.opened'), (resolved_at, 'incident.resolved')) moments (at, action)
    UNION ALL
    SELECT started_at + step * interval '1 minute', 'ada', CASE step WHEN 0 THEN 'repair.started' ELSE 'repair.step_done' END,
           'Reboot the host', host_id, incident_id
    FROM repairs, generate_series(0, 9) step
) entries ORDER BY at;

INSERT INTO maintenance_windows (host_ids, labels, starts_at, ends_at, reason, keep_sampling, created_by)
VALUES ('{}', '{"rack": "r9"}', now(), now() + interval '1 year', 'New cables', true, 'ada');

-- Stores the events of one of the last 30 days, as its share of `total`. A fifth of the total are Xids: 3 lines for most
-- bursts, and floods in one of every hundred. The rest are probes that passed, which are kept for less long.
CREATE PROCEDURE bench.store_events(days_ago integer, total bigint) LANGUAGE plpgsql AS $$
DECLARE
    day tstzrange := (SELECT tstzrange(max(at) - (days_ago + 1) * interval '1 day', max(at) - days_ago * interval '1 day', '(]')
                      FROM bench.bursts);
    live bigint := (SELECT live FROM bench.size);
    bursts bigint := (SELECT count(*) FROM bench.bursts WHERE day @> at);
    flood bigint := greatest(0, (total / 5 / 30 - 3 * bursts) * 100 / bursts);
    probes bigint := CASE WHEN days_ago < 13 THEN total * 81 / 100 / 13 ELSE 0 END;
BEGIN
    INSERT INTO events (host_id, spool, sequence, boot, kernel_sequence, at, received_at, kind, source, code, pci, message,
                        meaning, class, observation, incident_id, model, driver)
    SELECT host, md5(host::text)::uuid, sequence, md5(host::text)::uuid, CASE WHEN code IS NOT NULL THEN sequence END, at, at,
           CASE WHEN code IS NULL THEN 'probe' ELSE 'xid' END, CASE WHEN code IS NULL THEN 'probe' ELSE 'kernel' END, code, pci,
           coalesce(line, 'The init probe passed. CUDA started, and counted every GPU.'), meaning, class,
           CASE WHEN code IS NULL
                THEN '{"kind": "probe", "level": "init", "outcome": "pass", "detail": "", "attempts": 1, "duration_ms": 300}'
                ELSE jsonb_build_object('kind', 'kernel', 'text', line, 'origin', 'kernel', 'sequence', sequence) END,
           incident, bench.model(host), bench.driver(host)
    FROM (
        SELECT at + number * interval '10 ms' AS at, host, burst * 1000000::bigint + number AS sequence, code, pci, meaning, class,
               CASE WHEN number <= 3 THEN incident END AS incident,
               'NVRM: Xid (PCI:' || pci || '): ' || code || ', pid=' || 100000 + burst || ', name=python, ' || detail AS line
        FROM bench.bursts, generate_series(1, 3 + CASE WHEN burst % 100 = 0 THEN flood ELSE 0 END) number WHERE day @> at
        UNION ALL
        SELECT lower(day) + interval '1 day' * (number::float8 / probes), number % live + 1, -(days_ago * probes + number),
               NULL, NULL, NULL, NULL, NULL, NULL
        FROM generate_series(1, probes) number
        ORDER BY at
    ) happened;
END $$;
