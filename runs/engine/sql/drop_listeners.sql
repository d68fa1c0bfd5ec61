-- drop_listeners.sql: unlists the waits that have ended without a signal, so that no later one has to step over them.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n, unnest(%(step_id)s::uuid[]) AS step_id
)
DELETE FROM runs_listener
WHERE step_id = ANY (ARRAY(SELECT step_id FROM asked)) AND (SELECT finished_at IS NOT NULL FROM runs_step WHERE id = step_id);
