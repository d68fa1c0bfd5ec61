-- suspend_steps.sql: running → waiting, for parents that have given their permit back.
-- The lease of one that is `warm` has no deadline.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n, unnest(%(step_id)s::uuid[]) AS step_id, unnest(%(token)s::uuid[]) AS token,
        unnest(%(warm)s::bool[]) AS warm
), held AS MATERIALIZED (
    SELECT * FROM asked WHERE
        \ir parts/lease_is_held.sql
), marked AS (
    UPDATE runs_lease AS lease SET waiting = true, warm = held.warm, deadline_at = CASE WHEN NOT held.warm THEN
        \ir parts/lease_deadline.sql
    END
    FROM held
    WHERE lease.step_id = ANY (ARRAY(SELECT step_id FROM held)) AND lease.step_id = held.step_id
), moved AS (
    UPDATE runs_step SET state = 'waiting' WHERE id = ANY (ARRAY(SELECT step_id FROM held))
)
SELECT n, true AS allowed FROM held;
