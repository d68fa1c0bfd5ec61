-- read_overdue.sql: the leases that have expired, or that are being renewed long past their step's deadline.
-- All at once, since what becomes of a step depends on those that were lost with it.
-- Nothing is overdue until the servers have been there for one whole lease: workers could not renew before.
SELECT lease.step_id::text, lease.token::text, worker.name AS worker, worker.expires_at < atf_now() AS has_expired,
    step.root_id::text, step.target, step.recoveries, step.max_recoveries, step.timeout_seconds,
    -- Not without end, in case it is this very handler that crashes its workers while one of its tasks waits.
    lease.warm AND (SELECT count(*) FROM runs_attempt WHERE step_id = step.id AND outcome = 'lease_lost') < 25 AS is_free,
    \ir parts/is_suspect.sql
    AS is_suspect
FROM (SELECT make_interval(secs => %(lease_seconds)s::float8) AS length) AS term,
    nodes_worker AS worker,
    LATERAL (
        SELECT step_id, token, waiting, warm, started_at FROM runs_lease
        WHERE worker_id = worker.id AND root_id <> ALL (ARRAY(SELECT root_id FROM runs_closing)) AND (
            (worker.expires_at < atf_now() AND started_at < atf_now() - term.length / 3)
            -- The worker's own timer comes first. This is for one that renews and does not keep time.
            OR deadline_at < worker.expires_at - term.length * 1.5
        )
        OFFSET 0
    ) AS lease,
    LATERAL (SELECT * FROM runs_step WHERE id = lease.step_id OFFSET 0) AS step
WHERE atf_now() - term.length >=
    \ir parts/unbroken_since.sql
;
