-- park_step.sql: running | waiting → waiting with no lease, if every child in `keys` is at one of these `standstills`.
-- Checked here, under the lock: had one of them just ended, nothing would ever wake the step.
WITH asked AS (
    SELECT %(step_id)s::uuid AS step_id, %(token)s::uuid AS token, %(keys)s::uuid[] AS keys
), held AS MATERIALIZED (
    SELECT step_id, judged.* FROM asked, LATERAL (
        SELECT array_agg(child.id::text) AS child_ids, bool_and(coalesce(
            \ir parts/standstill.sql
            = ANY (%(standstills)s::text[]), false
        )) AS parks
        FROM
            \ir parts/awaited_children.sql
            AS child
    ) AS judged
    WHERE
        \ir parts/lease_is_held.sql
), step AS (
    UPDATE runs_step SET state = 'waiting', parked = true, woken = true
    WHERE id = (SELECT step_id FROM held WHERE parks)
    RETURNING *, 'parked' AS hold, NULL::timestamptz AS due_at
), released AS (
    DELETE FROM runs_lease WHERE step_id = (SELECT id FROM step)
),
\ir parts/queue_again.sql
SELECT parks, child_ids, (SELECT slot::text FROM step) AS slot FROM held;
