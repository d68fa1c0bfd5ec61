-- claim_steps.sql: queued → running, for as many steps of one lane as there are permits in `worker_ids`.
-- Callers take turns; within a caller, steps go by priority, then the deeper, then the older.
-- A step under a concurrency limit takes its slot here.
WITH RECURSIVE kinds AS (
    -- One index probe for each target and caller that has work, however long its backlog. It finds the highest priority.
    (
        SELECT target, owner, priority FROM runs_queueentry
        WHERE lane = %(lane)s::text AND hold IS NULL AND NOT is_behind
        ORDER BY target DESC, owner DESC, priority DESC LIMIT 1
    )
    UNION ALL
    SELECT following.* FROM kinds, LATERAL (
        SELECT target, owner, priority FROM runs_queueentry
        WHERE lane = %(lane)s::text AND hold IS NULL AND NOT is_behind AND (target, owner) < (kinds.target, kinds.owner)
        ORDER BY target DESC, owner DESC, priority DESC LIMIT 1
    ) AS following
), candidates AS (
    SELECT entry.*, kinds.owner, kinds.owner <= %(last_owner)s::text AS is_served,
        row_number() OVER (PARTITION BY kinds.owner ORDER BY entry.priority DESC, entry.depth DESC, entry.position) AS turn
    FROM kinds, LATERAL (
        SELECT * FROM (
            -- Each lower priority is looked for only when the LIMITs below want more.
            WITH RECURSIVE levels AS (
                SELECT kinds.priority
                UNION ALL
                SELECT lower.priority FROM levels, LATERAL (
                    SELECT priority FROM runs_queueentry
                    WHERE lane = %(lane)s::text AND hold IS NULL AND NOT is_behind
                        AND target = kinds.target AND owner = kinds.owner AND priority < levels.priority
                    ORDER BY priority DESC LIMIT 1
                ) AS lower
            )
            SELECT level.* FROM levels, LATERAL (
                SELECT step_id, root_id, priority, depth, position, slot, limited.lender, limited.room
                FROM runs_queueentry AS entry LEFT JOIN LATERAL (
                    SELECT CASE WHEN may_use THEN entry.lender END AS lender,
                        CASE WHEN may_use THEN 1 ELSE slot_limit - occupied END AS room
                    FROM
                        \ir parts/slot_use.sql
                        AS slot_use, LATERAL (SELECT holds_slot OR entry.lender = ANY (lendable) AS may_use) AS loan
                    WHERE entry.slot IS NOT NULL OFFSET 0
                ) AS limited ON true
                WHERE lane = %(lane)s::text AND hold IS NULL AND NOT is_behind
                    AND target = kinds.target AND owner = kinds.owner AND priority = levels.priority
                    AND depth > %(deeper_than)s::int AND coalesce(room > 0, true)
                ORDER BY depth DESC, position LIMIT cardinality(%(worker_ids)s::uuid[]) + 100
            ) AS level
            -- It steps over only so many of a run that is being closed. Those behind more wait until these have gone.
            LIMIT cardinality(%(worker_ids)s::uuid[]) + 100
        ) AS front
        WHERE root_id <> ALL (ARRAY(SELECT root_id FROM runs_closing))
        LIMIT cardinality(%(worker_ids)s::uuid[])
    ) AS entry
    WHERE kinds.target = ANY (%(targets)s::text[]) AND NOT kinds.target
        \ir parts/is_paused.sql
), picked AS MATERIALIZED (
    -- Materialised, or the planner may run the LIMIT twice and take more steps than there are permits.
    SELECT step_id, lender, row_number() OVER (ORDER BY turn, is_served, owner) AS place
    FROM (
        SELECT *, row_number() OVER (PARTITION BY slot, lender ORDER BY turn, is_served, owner) AS place_in_group
        FROM candidates
    ) AS ranked
    WHERE coalesce(place_in_group <= room, true)
    ORDER BY place LIMIT cardinality(%(worker_ids)s::uuid[])
), dequeued AS (
    DELETE FROM runs_queueentry AS entry USING picked
    WHERE entry.step_id = ANY (ARRAY(SELECT step_id FROM picked)) AND entry.step_id = picked.step_id
    RETURNING entry.step_id, picked.lender, picked.place
), step AS (
    UPDATE runs_step
    -- A parked step goes on with the attempt that it was in.
    SET state = 'running', parked = false, attempt = attempt + (NOT parked)::int,
        last_sequence = last_sequence + (NOT parked)::int, started_at = coalesce(started_at, atf_now()),
        attempt_started_at = CASE WHEN parked THEN attempt_started_at ELSE atf_now() END
    FROM dequeued
    WHERE id = ANY (ARRAY(SELECT step_id FROM picked)) AND id = dequeued.step_id
    RETURNING runs_step.*, dequeued.place, dequeued.lender AS borrowed_from, gen_random_uuid() AS token,
        (%(worker_ids)s::uuid[])[dequeued.place] AS worker_id
), logged AS (
    INSERT INTO runs_event (step_id, sequence, attempt, at, type)
    SELECT id, last_sequence, attempt, atf_now(), 'started' FROM step WHERE attempt_started_at = atf_now()
), leased AS (
    INSERT INTO runs_lease (step_id, root_id, token, worker_id, slot, lender, started_at, deadline_at)
    SELECT id, root_id, token, worker_id, slot, borrowed_from, atf_now(), atf_now() + make_interval(secs => timeout_seconds)
    FROM step
)
SELECT
    \ir parts/grant_columns.sql
    , (SELECT body FROM runs_event WHERE step_id = step.id AND sequence = 1) AS body
FROM step, LATERAL (SELECT step.token, step.worker_id) AS lease
ORDER BY step.place;
