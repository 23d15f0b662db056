-- 30 days of the jobs of fleet.sql's hosts: those that run now, and for each 100,000 GPUs 20,000 a day that have ended.

CREATE TEMPORARY TABLE runs AS
SELECT row_number() OVER (ORDER BY since, number) AS id, * FROM (
    SELECT number, number % live + 1 AS host, since, since + interval '1 hour' * (1 + number % 23) AS until
    FROM bench.size, generate_series(1, hosts * 48) number,
         LATERAL (SELECT now() - interval '1 day' - interval '30 days' * (1 - number / (hosts * 48.0)) AS since) began
    UNION ALL
    SELECT 9000000 + host, host, now() - interval '1 hour' * (3 + host % 20), NULL
    FROM bench.size, generate_series(1, hosts) host WHERE bench.job(host) = host
) all_runs;

INSERT INTO jobs (key, kind, name, owner, simulated, started_at, last_seen_at)
SELECT 'slurm:' || number, 'slurm', number, bench.user_of(number % 9000000), true, since, coalesce(until, since)
FROM runs ORDER BY id;

INSERT INTO uses (host_id, pci, gpu_id, account, job_id, since, until)
SELECT host, bench.slot(gpu), (host - 1) * 8 + gpu + 1, 'working', id, since, until
FROM runs, generate_series(0, CASE WHEN number % 4 = 0 THEN 7 ELSE 0 END) gpu WHERE until > now() - interval '14 days'
UNION ALL
SELECT host_id, pci, gpus.id, CASE WHEN runs.id IS NULL THEN 'free' WHEN quiet_since IS NULL THEN 'working' ELSE 'idle' END,
       runs.id, coalesce(since, now() - interval '3 hours'), NULL
FROM gpus LEFT JOIN runs ON number = 9000000 + bench.job(host_id);

-- No preset of the dashboard reads hours from before the last eight days.
INSERT INTO ledger_jobs (daily, start, job_id, working, idle)
SELECT daily, start, id, seconds * 0.9, seconds * 0.1
FROM runs, (VALUES (true, 'day', interval '1 day'), (false, 'hour', interval '1 hour')) grains (daily, unit, length),
     generate_series(date_trunc(unit, since), coalesce(until, now()), length) start,
     LATERAL (SELECT (1 + number % 8) * date_part('epoch', least(until, now(), start + length) - greatest(since, start)) AS seconds) held
WHERE daily OR coalesce(until, now()) > now() - interval '8 days'
ORDER BY start;

INSERT INTO ledger_fleet (hour, simulated, account, seconds)
SELECT hour, true, account, hosts * 8 * 3600.0 * share
FROM bench.size, generate_series(date_trunc('hour', now()) - interval '31 days', now(), '1 hour') hour,
     (VALUES ('working', 0.8), ('idle', 0.05), ('free', 0.15)) accounts (account, share);
