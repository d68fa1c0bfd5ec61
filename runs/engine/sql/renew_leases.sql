-- renew_leases.sql: extends a worker, and with it all of its leases, by `seconds` from now; 0 retires it.
-- Returns one row with the leases that it holds, or none if there is no such worker.
WITH worker AS (
    UPDATE nodes_worker SET expires_at = atf_now() + make_interval(secs => %(seconds)s::float8)
    WHERE id = %(worker_id)s::uuid
    RETURNING id
), postponed AS (
    UPDATE runs_lease
    SET stopped = step_id IN (SELECT unnest(%(stopped)s::uuid[])),
        deadline_at = atf_now() + make_interval(secs => (SELECT timeout_seconds FROM runs_step WHERE id = step_id))
    WHERE worker_id = %(worker_id)s::uuid AND NOT warm
        AND (stopped OR step_id IN (SELECT unnest(%(stopped)s::uuid[] || %(extended)s::uuid[])))
)
SELECT (
    SELECT coalesce(json_object_agg(token, step_id), '{}')::text FROM runs_lease WHERE worker_id = worker.id
) AS held
FROM worker;
