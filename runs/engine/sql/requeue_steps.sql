-- requeue_steps.sql: running | waiting → queued, after an attempt that `failed`, was `handed_back` or whose lease was lost.
-- Returns the steps that moved. A failure starts a new generation, in which children that did not succeed run again.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n,
        unnest(%(step_id)s::uuid[]) AS step_id,
        unnest(%(token)s::uuid[]) AS token,
        unnest(%(outcome)s::text[]) AS outcome,
        unnest(%(error)s::bytea[]) AS error,
        unnest(%(hold)s::text[]) AS hold,
        unnest(%(delay)s::float8[]) AS delay,
        unnest(%(costs_recovery)s::bool[]) AS costs_recovery
), allowed AS MATERIALIZED (
    SELECT * FROM asked
    WHERE
        \ir parts/lease_is_held.sql
        AND (outcome <> 'lease_lost' OR
            \ir parts/lease_has_expired.sql
        )
), step AS (
    UPDATE runs_step
    SET state = 'queued', last_sequence = last_sequence + 1,
        failures = failures + (allowed.outcome = 'failed')::int,
        woken = woken AND allowed.outcome <> 'failed',
        recoveries = recoveries + allowed.costs_recovery::int
    FROM allowed
    WHERE id = ANY (ARRAY(SELECT step_id FROM allowed)) AND id = allowed.step_id
    RETURNING runs_step.*, allowed.n, allowed.outcome, allowed.error AS attempt_error,
        allowed.hold, CASE WHEN delay > 0 THEN atf_now() + make_interval(secs => delay) END AS due_at
), released AS (
    DELETE FROM runs_lease AS lease USING step
    WHERE lease.step_id = ANY (ARRAY(SELECT id FROM step)) AND lease.step_id = step.id
    RETURNING step.n, lease.step_id, step.attempt, lease.token, lease.worker_id, step.attempt_started_at, step.outcome,
        step.attempt_error, step.slot, lease.lender
), attempted AS (
    INSERT INTO runs_attempt (step_id, number, token, worker_id, started_at, finished_at, outcome, error)
    SELECT step_id, attempt, token, worker_id, attempt_started_at, atf_now(), outcome, attempt_error FROM released
), logged AS (
    INSERT INTO runs_event (step_id, sequence, attempt, at, type, body)
    SELECT id, last_sequence, attempt, atf_now(), 'requeued', attempt_error FROM step
),
\ir parts/queue_again.sql
, superseded AS (
    UPDATE runs_step SET superseded = true
    WHERE coalesce(parent_id, root_id) = ANY (ARRAY(SELECT id FROM step WHERE outcome = 'failed'))
        AND error IS NOT NULL AND NOT superseded
)
SELECT n, lane, slot::text, worker_id::text FROM released JOIN queued USING (step_id);
