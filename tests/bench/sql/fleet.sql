-- Made-up hosts of 8 GPUs in racks of 16, stored as if their agents had reported. There are 12,500, or as many as
-- the setting bench.hosts says. The last four are dark.

CREATE SCHEMA bench;
CREATE TABLE bench.size AS
SELECT hosts, hosts - 4 AS live FROM coalesce(current_setting('bench.hosts', true)::integer, 12500) hosts;

-- The slots of the simulator's hosts, so that their samples fit.
CREATE FUNCTION bench.bus(index bigint) RETURNS text IMMUTABLE RETURN ('{18,2a,3a,5d,9a,ab,ba,db}'::text[])[index + 1];
CREATE FUNCTION bench.slot(index bigint) RETURNS text IMMUTABLE RETURN '0000:' || bench.bus(index) || ':00';
CREATE FUNCTION bench.model(host bigint) RETURNS text IMMUTABLE
    RETURN CASE WHEN host / 512 % 3 < 2 THEN 'NVIDIA H100 80GB HBM3' ELSE 'NVIDIA A100-SXM4-80GB' END;
CREATE FUNCTION bench.driver(host bigint) RETURNS text IMMUTABLE
    RETURN CASE WHEN host % 50 = 0 THEN '570.172.08' ELSE '580.95.05' END;
-- The first 64 hosts run one job, and 85% of the rest a job each.
CREATE FUNCTION bench.job(host bigint) RETURNS bigint IMMUTABLE
    RETURN CASE WHEN host <= 64 THEN 1 WHEN host * 7919 % 100 < 85 THEN host END;
CREATE FUNCTION bench.user_of(job bigint) RETURNS text IMMUTABLE RETURN 'user' || (job % 997)::text;

CREATE TEMPORARY TABLE made AS
SELECT host, index, bench.slot(index) AS pci, job, jsonb_build_object(
    'pci', bench.slot(index), 'index', index, 'uuid', 'GPU-' || md5(host || '/' || index)::uuid, 'model', bench.model(host),
    'serial', (1650000000000 + host * 8 + index)::text, 'vbios', '96.00.99.00.01', 'memory_mib', 81559,
    'compute_capability', '9.0', 'max_pcie_generation', 5, 'max_pcie_width', 16, 'nvlinks', 18, 'compute_mode', 'default',
    'persistence_mode', true, 'ecc_enabled', true, 'mig_enabled', false, 'mig_instances', '[]'::jsonb) AS card,
    jsonb_build_object('pid', 40000 + host + index, 'name', 'python', 'user', bench.user_of(job), 'memory_mib', 71234,
                       'slurm_job', (9000000 + job)::text) AS process
FROM bench.size, generate_series(1, hosts) host, generate_series(0, 7) index, bench.job(host) job;

INSERT INTO hosts (name, simulated, credential_hash, enrolled_at, silent, inventory, status)
SELECT name, true, sha256(gen_random_uuid()::text::bytea), now() - interval '100 days', host > live,
       jsonb_build_object(
           'name', name, 'cards', jsonb_agg(card ORDER BY index), 'kernel', '6.8.0-79-generic', 'agent_version', '0.1.0',
           'labels', jsonb_build_object('rack', 'r' || (host + 15) / 16, 'hall', 'h' || (host + 2047) / 2048, 'asset', 'a' || host),
           'versions', jsonb_build_object('driver', bench.driver(host))),
       jsonb_build_object(
           'driver', jsonb_build_object('state', 'ready'),
           'slots', jsonb_agg(jsonb_build_object(
               'pci', pci, 'reach', 'answering', 'in_use', job IS NOT NULL, 'remap_pending', false, 'remap_failed', false,
               'ecc_uncorrected', 0, 'nvlinks_active', 18, 'nvlinks_seen_active', 18, 'fabric', 'ready',
               'processes', CASE WHEN job IS NULL THEN '[]' ELSE jsonb_build_array(process) END) ORDER BY index),
           'survey', jsonb_build_object(
               'driver', jsonb_build_object('loaded_version', bench.driver(host), 'installed_version', bench.driver(host),
                                            'library_version', bench.driver(host)),
               'containers', coalesce(jsonb_agg(jsonb_build_object(
                   'id', left(md5(name), 12), 'process', process, 'in_user_slice', false, 'lost_devices', false,
                   'cuda_version', ('{12.4.1,12.8.0,13.0.0}'::text[])[host % 3 + 1],
                   'requires', 'cuda>=12.4' || repeat(' brand=tesla,driver>=535,driver<536', 30)
               )) FILTER (WHERE job IS NOT NULL AND index = 0), '[]')))
FROM bench.size, made, format('sim-%s', to_char(host, 'FM00000')) name GROUP BY host, name, live ORDER BY host;

INSERT INTO gpus (uuid, host_id, pci, card, condition, quiet_since)
SELECT card ->> 'uuid', host, pci, card, CASE WHEN job IS NULL THEN 'free' ELSE 'in_use' END,
       CASE WHEN job > 1 AND host % 31 = 0 THEN now() - interval '2 hours' END
FROM made ORDER BY host, index;

INSERT INTO liveness (host_id, run_id, run_started, boot_id, sequence, stopped, last_sent, last_report_at)
SELECT id, gen_random_uuid(), 0, gen_random_uuid(), 1, false, 0, now() - interval '1 hour' FROM hosts;
INSERT INTO boots SELECT host_id, boot_id, now() - interval '1 day' FROM liveness;

-- What a report does to every host whose id leaves this remainder.
CREATE PROCEDURE bench.report(remainder bigint, divisor bigint) BEGIN ATOMIC
    UPDATE liveness SET sequence = sequence + 1, last_report_at = clock_timestamp(), sampled_at = clock_timestamp(),
        readings = (
            SELECT string_agg(decode('00000000' || bench.bus(index) || '00', 'hex') || int4send(load)
                              || int4send(32 + load / 2) || int4send(70 + load * 6) || int4send(700) || int4send(load * 780), '')
            FROM (SELECT index, (least(100, (host_id / 16 * 37) % 110) * (0.8 + random() * 0.2))::integer AS load
                  FROM generate_series(0, 7) index) gpu)
    WHERE host_id = ANY (array(SELECT generate_series(remainder, live, divisor) FROM bench.size));
END;

CREATE PROCEDURE bench.fault(host bigint) BEGIN ATOMIC
    INSERT INTO incidents (host_id, kind, code, class, severity, slots, gpu_ids, title, summary, not_checked, advice,
                           affected, recommended, trusted, ladder, notes, boot, opened_at, last_seen_at)
    SELECT host_id, 'xid', 79, 'hardware', CASE WHEN host % 3 = 0 THEN 'warning' ELSE 'critical' END, ARRAY[pci], ARRAY[id],
           format('GPU %s fell off the PCIe bus', card ->> 'index'), 'The benchmark made this up.', '', '',
           jsonb_build_array(jsonb_build_object('pid', 4242, 'user', 'ada', 'slurm_job', (88000 + host)::text)),
           'reboot', true, '[]', '{}', boot_id, clock_timestamp(), clock_timestamp()
    FROM gpus JOIN liveness USING (host_id) WHERE host_id = host AND removed_at IS NULL ORDER BY pci OFFSET host % 8 LIMIT 1;
END;

CREATE PROCEDURE bench.begin() LANGUAGE plpgsql AS $$
DECLARE
    live bigint := (SELECT live FROM bench.size);
BEGIN
    FOR n IN (SELECT count(*) + 1 FROM incidents WHERE resolved_at IS NULL)..60 LOOP
        CALL bench.fault(n * 7919 % live + 1);
    END LOOP;
    CALL bench.report(0, 1);
END $$;
