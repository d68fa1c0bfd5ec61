-- park_step.sql: running | waiting → waiting with no lease, until a child ends or `after` seconds have passed.
-- Each child in `keys` must be unfinished. That is checked here, under the lock: had one just ended, nothing would wake the step.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n, unnest(%(step_id)s::uuid[]) AS step_id, unnest(%(token)s::uuid[]) AS token,
        unnest(%(keys)s::text[])::uuid[] AS keys, unnest(%(after)s::float8[]) AS after
), held AS MATERIALIZED (
    SELECT n, step_id, after, judged.* FROM asked, LATERAL (
        SELECT array_agg(child.id::text) AS child_ids,
            bool_and((SELECT finished_at IS NULL FROM runs_step WHERE id = child.id) IS TRUE) AS parks
        FROM
            \ir parts/awaited_children.sql
            AS child
    ) AS judged
    WHERE
        \ir parts/lease_is_held.sql
), step AS (
    UPDATE runs_step SET state = 'waiting', parked = true, woken = true
    FROM held
    WHERE id = ANY (ARRAY(SELECT step_id FROM held WHERE parks)) AND id = held.step_id
    RETURNING runs_step.*, 'parked' AS hold, atf_now() + make_interval(secs => held.after) AS due_at
), released AS (
    DELETE FROM runs_lease WHERE step_id = ANY (ARRAY(SELECT id FROM step)) RETURNING step_id, lender, slot
),
\ir parts/queue_again.sql
SELECT n, parks, child_ids, released.slot::text FROM held LEFT JOIN released USING (step_id);
