-- read_steps.sql: steps as they stand, with what it takes to say why an unfinished one waits.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n, unnest(%(step_id)s::uuid[]) AS step_id,
        unnest(%(with_result)s::bool[]) AS with_result, unnest(%(with_reason)s::bool[]) AS with_reason
)
SELECT asked.n,
    \ir parts/step_columns.sql
    , step.depth, step.step_count, step.number, step.kind, step.join_name, step.reused_from::text, step.retry_of::text
    , step.slot_limit, step.attempt_started_at
    , CASE WHEN asked.with_result AND step.state = 'completed' THEN
        (SELECT body FROM runs_event WHERE step_id = step.id AND sequence = step.last_sequence)
    END AS body
    , entry.hold, entry.needs_slot, entry.due_at, lease.worker_id::text, held_by.ids::text[] AS held_by
    , wait.step_id::text AS wait_id, wait.kind AS wait_kind, wait.name AS wait_name, wait.deadline_at
FROM asked
CROSS JOIN LATERAL (SELECT * FROM runs_step WHERE id = asked.step_id OFFSET 0) AS step
LEFT JOIN LATERAL (
    SELECT hold, due_at, slot,
        \ir parts/lacks_slot.sql
        AS needs_slot
    FROM runs_queueentry AS entry WHERE step.finished_at IS NULL AND step_id = step.id OFFSET 0
) AS entry ON true
LEFT JOIN LATERAL (
    SELECT worker_id FROM runs_lease WHERE step.finished_at IS NULL AND step_id = step.id OFFSET 0
) AS lease ON true
CROSS JOIN LATERAL (
    SELECT CASE
        WHEN step.finished_at IS NOT NULL OR NOT asked.with_reason THEN NULL
        WHEN step.kind IS NOT NULL THEN ARRAY[step.id]
        WHEN entry.hold = 'session' THEN ARRAY(
            SELECT step_id FROM runs_turn
            WHERE session = (SELECT session FROM runs_turn WHERE step_id = step.id) ORDER BY position LIMIT 1
        )
        WHEN entry.hold IS NULL AND entry.needs_slot THEN ARRAY(
            SELECT step_id FROM
                \ir parts/slot_holders.sql
                AS holders LIMIT 10
        )
        WHEN step.attempt > 0 THEN ARRAY(SELECT id FROM runs_step WHERE parent_id = step.id AND finished_at IS NULL LIMIT 10)
    END AS ids OFFSET 0
) AS held_by
LEFT JOIN LATERAL (
    -- Approvals first: they are what a person can do something about.
    SELECT * FROM runs_wait WHERE held_by.ids IS NOT NULL AND step_id = ANY (held_by.ids) ORDER BY kind, position LIMIT 1
) AS wait ON true;
