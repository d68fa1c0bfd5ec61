-- finish_steps.sql: any unfinished state → a terminal one. No other statement ends a step.
-- Returns the steps that ended. `guard` is what must still hold: a worker's `lease`, that lease's having `expired`,
-- that the step is `unstarted`, or `nothing`.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n,
        unnest(%(step_id)s::uuid[]) AS step_id,
        unnest(%(token)s::uuid[]) AS token,
        unnest(%(guard)s::text[]) AS guard,
        unnest(%(state)s::text[]) AS state,
        unnest(%(body)s::bytea[]) AS body,
        unnest(%(error)s::bytea[]) AS error,
        unnest(%(cascades)s::bool[]) AS cascades
), allowed AS MATERIALIZED (
    SELECT * FROM asked
    WHERE CASE guard
        WHEN 'nothing' THEN true
        WHEN 'unstarted' THEN (SELECT attempt = 0 FROM runs_step WHERE id = asked.step_id)
        ELSE
            \ir parts/lease_is_held.sql
            AND (guard = 'lease' OR
                \ir parts/lease_has_expired.sql
            )
    END
), step AS (
    UPDATE runs_step
    SET state = allowed.state, error = allowed.error, finished_at = atf_now(), last_sequence = last_sequence + 1
    FROM allowed
    WHERE id = ANY (ARRAY(SELECT step_id FROM allowed)) AND id = allowed.step_id AND finished_at IS NULL
    RETURNING runs_step.*, allowed.n, allowed.guard, allowed.body, allowed.cascades
), logged AS (
    INSERT INTO runs_event (step_id, sequence, attempt, at, type, body)
    SELECT id, last_sequence, attempt, finished_at, state, coalesce(body, error) FROM step
), dequeued AS (
    DELETE FROM runs_queueentry WHERE step_id = ANY (ARRAY(SELECT id FROM step WHERE guard IN ('nothing', 'unstarted')))
), woken AS (
    UPDATE runs_queueentry SET hold = NULL, due_at = NULL
    WHERE step_id = ANY (ARRAY(SELECT parent_id FROM step WHERE parent_id IS NOT NULL)) AND hold || '' = 'parked'
        AND step_id NOT IN (SELECT id FROM step)
    RETURNING step_id, lane, slot
), released AS (
    DELETE FROM runs_lease AS lease USING step
    WHERE lease.step_id = ANY (ARRAY(SELECT id FROM step)) AND lease.step_id = step.id
    RETURNING step.n, lease.step_id, step.attempt, lease.token, lease.worker_id, step.attempt_started_at, step.error,
        CASE step.guard WHEN 'expired' THEN 'lease_lost' ELSE step.state END AS outcome
), attempted AS (
    INSERT INTO runs_attempt (step_id, number, token, worker_id, started_at, finished_at, outcome, error)
    SELECT step_id, attempt, token, worker_id, attempt_started_at, atf_now(), outcome, error FROM released
), closing AS (
    INSERT INTO runs_closing (step_id, root_id, attached_only, created_at)
    SELECT id, root_id, state = 'completed', atf_now() FROM step
    WHERE cascades AND (
        -- Past this many children it is left to the closing to look at them, which it does outside the lock.
        SELECT bool_or(step.state <> 'completed' OR (attached AND finished_at IS NULL)) OR count(*) > 1000
        FROM (SELECT attached, finished_at FROM runs_step WHERE parent_id = step.id LIMIT 1001) AS child
    )
    RETURNING id, step_id
)
SELECT step.n,
    \ir parts/step_columns.sql
    , released.worker_id::text, released.token::text, closing.id AS closing_id, step.slot::text
    , woken.lane AS parent_lane, woken.slot::text AS parent_slot
FROM step
LEFT JOIN released USING (n)
LEFT JOIN woken ON woken.step_id = step.parent_id
LEFT JOIN closing ON closing.step_id = step.id;
