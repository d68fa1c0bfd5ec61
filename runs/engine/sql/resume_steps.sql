-- resume_steps.sql: waiting → running, while the worker has fewer running steps than its capacity.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n, unnest(%(step_id)s::uuid[]) AS step_id, unnest(%(token)s::uuid[]) AS token,
        unnest(%(worker_id)s::uuid[]) AS worker_id
), held AS MATERIALIZED (
    SELECT *, (SELECT waiting FROM runs_lease WHERE step_id = asked.step_id) AS waiting
    FROM asked WHERE
        \ir parts/lease_is_held.sql
), room AS MATERIALIZED (
    SELECT id AS worker_id, capacity - (SELECT count(*) FROM runs_lease WHERE worker_id = worker.id AND NOT waiting) AS free
    FROM nodes_worker AS worker
    WHERE id = ANY (ARRAY(SELECT worker_id FROM held))
), judged AS (
    SELECT n, step_id,
        NOT waiting OR count(*) FILTER (WHERE waiting) OVER (PARTITION BY worker_id ORDER BY n) <= free AS allowed
    FROM held JOIN room USING (worker_id)
), marked AS (
    UPDATE runs_lease AS lease SET waiting = false, warm = false, deadline_at =
        \ir parts/lease_deadline.sql
    WHERE step_id = ANY (ARRAY(SELECT step_id FROM judged WHERE allowed))
), moved AS (
    UPDATE runs_step SET state = 'running' WHERE id = ANY (ARRAY(SELECT step_id FROM judged WHERE allowed))
)
SELECT n, allowed FROM judged;
