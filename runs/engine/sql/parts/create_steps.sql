-- Stores each row of `admitted`: as queued or, if it has a worker, as running without passing through the queue.
fresh AS (
    SELECT *, nextval('runs_step_number') AS number,
        CASE WHEN worker_id IS NOT NULL AND NOT awaits_turn THEN gen_random_uuid() END AS lease
    FROM admitted
), stored AS (
    INSERT INTO runs_step (
        id, number, root_id, parent_id, key, depth, attached, target, version, caller, owner, session_id,
        priority, max_attempts, max_recoveries, timeout_seconds, created_at,
        state, attempt, last_sequence, started_at, attempt_started_at,
        labels, kind, join_name, retry_of, reused_from, lineage, slot, slot_limit, exclusive, lender
    )
    SELECT id, number, root_id, parent_id, key, depth, attached, target, version, caller, owner, session_id,
        priority, max_attempts, max_recoveries, timeout_seconds, atf_now(),
        CASE WHEN lease IS NULL THEN 'queued' ELSE 'running' END, (lease IS NOT NULL)::int, 1 + (lease IS NOT NULL)::int,
        CASE WHEN lease IS NOT NULL THEN atf_now() END, CASE WHEN lease IS NOT NULL THEN atf_now() END,
        extras -> 'labels', extras ->> 'kind', extras ->> 'join', (extras ->> 'retry_of')::uuid,
        (extras ->> 'reused_from')::uuid, extras ->> 'lineage', (extras ->> 'slot')::uuid,
        (extras -> 'slot_limit')::int, (extras -> 'exclusive')::bool, (extras ->> 'lender')::uuid
    FROM fresh
), logged AS (
    INSERT INTO runs_event (step_id, sequence, attempt, at, type, body)
    SELECT id, 1, 0, atf_now(), 'queued', body FROM fresh
    UNION ALL
    SELECT id, 2, 1, atf_now(), 'started', NULL FROM fresh WHERE lease IS NOT NULL
), queued AS (
    INSERT INTO runs_queueentry (
        step_id, root_id, position, lane, target, owner, priority, depth, hold, slot, slot_limit, is_behind, lender,
        patience, rated_caller, not_before, due_at
    )
    SELECT id, root_id, number, split_part(target, '.', 1) || '@' || version, target, owner, priority, depth,
        CASE WHEN awaits_turn THEN 'session' ELSE extras ->> 'hold' END,
        (extras ->> 'slot')::uuid, (extras -> 'slot_limit')::int, extras ->> 'slot' IS NOT NULL,
        (extras ->> 'lender')::uuid, patience, extras ->> 'rated_caller',
        atf_now() + make_interval(secs => (extras -> 'delay')::float8),
        atf_now() + make_interval(secs => CASE
            WHEN awaits_turn THEN NULL
            WHEN extras ->> 'hold' IS NULL THEN patience
            ELSE (extras -> 'delay')::float8
        END)
    FROM fresh
    WHERE lease IS NULL
), leased AS (
    INSERT INTO runs_lease (step_id, root_id, token, worker_id, started_at, deadline_at)
    SELECT id, root_id, lease, worker_id, atf_now(), atf_now() + make_interval(secs => timeout_seconds)
    FROM fresh
    WHERE lease IS NOT NULL
)
