-- review_due.sql: goes through a batch of queue entries whose time has come.
-- A hold that has run out is lifted, or gives way to that of a rate. An entry whose target is paused, can be woken or has
-- had a worker lately, is put off. Returned are those that are `abandoned`, to be timed out; those that no worker runs
-- and have `elapsed`; and when more are due.
WITH due AS MATERIALIZED (
    SELECT step_id, lane, slot, target, hold, patience, rated_caller IS NOT NULL AS is_rated,
        hold IN ('sleep', 'signal', 'approval', 'reused') AS has_elapsed
    FROM runs_queueentry
    WHERE due_at <= atf_now()
    ORDER BY due_at LIMIT %(limit)s::int
), served AS MATERIALIZED (
    -- No worker could show itself during an outage, so that counts as served.
    SELECT lane, target, least(atf_now(), greatest(
        coalesce(
            \ir parts/unbroken_since.sql
            , atf_now()
        ),
        CASE WHEN target
            \ir parts/is_paused.sql
            OR (
                SELECT (SELECT label || '@' || version FROM nodes_node WHERE label = hook.label ORDER BY registered_at DESC LIMIT 1)
                FROM nodes_wakehook AS hook WHERE label = split_part(lane, '@', 1) COLLATE "default"
            ) = lane
        THEN atf_now() END,
        (
            SELECT max(expires_at) FROM nodes_worker
            WHERE target = ANY (targets) AND node_id = (
                SELECT id FROM nodes_node WHERE label = split_part(lane, '@', 1) COLLATE "default"
                    AND version = split_part(lane, '@', 2) COLLATE "default"
            )
        )
    )) AS at
    FROM (SELECT DISTINCT lane, target FROM due WHERE hold IS NULL) AS wanted
), judged AS (
    SELECT due.*, coalesce(served.at, atf_now()) + make_interval(secs => patience) AS due_at
    FROM due LEFT JOIN served ON due.hold IS NULL AND (served.lane, served.target) = (due.lane, due.target)
), moved AS (
    UPDATE runs_queueentry AS entry
    SET hold = CASE WHEN is_rated THEN 'rate' END, due_at = CASE WHEN NOT is_rated THEN judged.due_at END
    FROM judged
    WHERE entry.step_id = ANY (ARRAY(SELECT step_id FROM judged)) AND entry.step_id = judged.step_id
        AND coalesce(NOT judged.has_elapsed, judged.due_at > atf_now())
)
SELECT
    (SELECT count(*) FROM due) AS reviewed,
    (SELECT coalesce(json_agg(json_build_array(lane, slot)), '[]') FROM due WHERE NOT has_elapsed) AS ready,
    (SELECT bool_or(is_rated) FROM due) AS has_rated,
    ARRAY(SELECT step_id::text FROM due WHERE has_elapsed) AS elapsed,
    (
        SELECT coalesce(json_agg(json_build_array(step_id, lane, target, patience)), '[]')
        FROM judged WHERE hold IS NULL AND due_at <= atf_now()
    ) AS abandoned,
    (SELECT extract(epoch FROM min(due_at) - atf_now())::float8 FROM runs_queueentry WHERE due_at > atf_now()) AS due_in;
