-- read_next_apart.sql: the next of the steps that are held `apart`, in a lane where it would run beside no other suspect.
-- The one that lasted least goes first, so that a step which crashes workers is found before those that take long.
WITH crowded AS MATERIALIZED (
    -- By name, as the workers of several nodes can share a process.
    SELECT (SELECT label || '@' || version FROM nodes_node WHERE id = worker.node_id) AS lane
    FROM nodes_worker AS worker
    WHERE name = ANY (ARRAY(
        SELECT (SELECT name FROM nodes_worker WHERE id = lease.worker_id)
        FROM runs_lease AS lease,
            LATERAL (SELECT id, recoveries FROM runs_step WHERE id = lease.step_id AND NOT lease.waiting OFFSET 0) AS step
        WHERE
            \ir parts/is_suspect.sql
    ))
    UNION ALL
    SELECT lane FROM runs_queueentry AS entry
    WHERE is_recovered AND hold IS NULL AND NOT
        \ir parts/lacks_slot.sql
        AND NOT target
        \ir parts/is_paused.sql
)
SELECT step.id::text AS step_id
FROM (SELECT step_id AS id, lane, position FROM runs_queueentry WHERE is_recovered AND hold = 'apart') AS step
WHERE lane NOT IN (SELECT lane COLLATE "C" FROM crowded)
ORDER BY
    \ir parts/lost_attempt_length.sql
    , position
LIMIT 1;
