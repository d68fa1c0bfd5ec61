-- tally.sql: what has happened since the last tally, and what is unfinished now, from one snapshot.
-- No index says when a step ended. But whatever has ended since was unfinished then or has been made since, and a new
-- step is a root, or is in a run that is new or was unfinished. So this never reads the rest of history.
-- A row that is not `settled` is about what is still unfinished, and the next tally will see it again.
WITH unfinished AS MATERIALIZED (
    SELECT step_id, root_id, coalesce(hold, CASE WHEN
        \ir parts/lacks_slot.sql
    THEN 'concurrency' ELSE 'ready' END) AS place
    FROM runs_queueentry AS entry
    UNION ALL
    SELECT step_id, root_id, 'leased' FROM runs_lease
), new_roots AS MATERIALIZED (
    SELECT id FROM runs_step WHERE parent_id IS NULL AND number > %(after)s
), runs AS MATERIALIZED (
    SELECT id, bool_or(is_open) AS is_open FROM (
        SELECT id, false AS is_open FROM new_roots
        UNION ALL SELECT unnest(%(open_runs)s::uuid[]), false
        UNION ALL SELECT root_id, true FROM unfinished
    ) AS each
    GROUP BY id
), candidates AS (
    SELECT id, max(place) AS place FROM (
        SELECT id, NULL AS place FROM new_roots
        UNION ALL SELECT unnest(%(open_steps)s::uuid[]), NULL
        UNION ALL SELECT step_id, place FROM unfinished
        UNION ALL SELECT child.id, NULL FROM runs, LATERAL (
            SELECT id FROM runs_step WHERE root_id = runs.id AND depth > 0 AND number > %(after)s OFFSET 0
        ) AS child
    ) AS each
    GROUP BY id
), steps AS MATERIALIZED (
    SELECT step.*, place, finished_at IS NOT NULL AS settled FROM candidates, LATERAL (
        SELECT id, number, kind, target, state, attempt, failures, recoveries, last_sequence, created_at, finished_at
        FROM runs_step WHERE id = candidates.id OFFSET 0
    ) AS step
), calls AS NOT MATERIALIZED (
    SELECT * FROM steps WHERE kind IS NULL
), ended AS (
    SELECT target, state, width_bucket(-seconds, %(negated_bounds)s::float8[]) AS bounds_met, count(*), sum(seconds) AS seconds
    FROM calls, LATERAL (SELECT greatest(0, date_part('epoch', finished_at - created_at)) AS seconds) AS took
    WHERE settled
    GROUP BY 1, 2, 3
), attempts AS (
    SELECT target, settled, sum(failures) AS retries, sum(recoveries + CASE WHEN state = 'failed' THEN (
        SELECT count(*) FROM runs_attempt WHERE step_id = calls.id AND number = calls.attempt AND outcome = 'lease_lost'
    ) ELSE 0 END) AS lost_leases
    FROM calls
    GROUP BY 1, 2
), violations AS (
    SELECT rule, phase, count(*) FROM calls, LATERAL (
        SELECT rule, phase FROM runs_guardrailfailure WHERE step_id = calls.id OFFSET 0
    ) AS failure
    WHERE state = 'failed'
    GROUP BY 1, 2
), usage AS (
    SELECT model, NOT is_open AS settled, count(*), sum(input_tokens) AS input, sum(output_tokens) AS output, sum(cost) AS cost
    FROM runs, LATERAL (SELECT * FROM runs_modelcall WHERE root_id = runs.id OFFSET 0) AS call
    GROUP BY 1, 2
), standing AS (
    -- A step that has run before has been queued since its last event, unless it was parked, which logs none.
    SELECT target, state, place, count(*), date_part('epoch', atf_now() - min(CASE
        WHEN place <> 'ready' OR state <> 'queued' THEN NULL
        WHEN attempt = 0 THEN created_at
        ELSE (SELECT at FROM runs_event WHERE step_id = calls.id AND sequence = calls.last_sequence)
    END)) AS age
    FROM calls
    WHERE NOT settled
    GROUP BY 1, 2, 3
), figures (name, labels, value, settled) AS (
    SELECT 'steps_finished', ARRAY[target, state], count::float8, true FROM ended
    UNION ALL SELECT 'duration_bounds_met', ARRAY[target, bounds_met::text], count, true FROM ended
    UNION ALL SELECT 'duration_sum', ARRAY[target], seconds, true FROM ended
    UNION ALL SELECT 'retries', ARRAY[target], retries, settled FROM attempts
    UNION ALL SELECT 'lost_leases', ARRAY[target], lost_leases, settled FROM attempts
    UNION ALL SELECT 'guardrail_failures', ARRAY[rule, phase], count, true FROM violations
    UNION ALL SELECT 'model_calls', ARRAY[model], count, settled FROM usage
    UNION ALL SELECT 'model_tokens', ARRAY[model, 'input'], input, settled FROM usage
    UNION ALL SELECT 'model_tokens', ARRAY[model, 'output'], output, settled FROM usage
    UNION ALL SELECT 'model_cost_dollars', ARRAY[model], cost, settled FROM usage
    UNION ALL SELECT 'steps_unfinished', ARRAY[target, state], count, false FROM standing
    UNION ALL SELECT 'queue_depth', ARRAY[target], count, false FROM standing WHERE place = 'ready'
    UNION ALL SELECT 'steps_held', ARRAY[target, place], count, false FROM standing WHERE place NOT IN ('ready', 'leased')
    UNION ALL SELECT 'oldest_queued_age_seconds', ARRAY[target], age, false FROM standing
)
SELECT
    -- Steps are numbered under the engine's lock, so none that is committed later can have a lower number.
    (SELECT greatest(max(number), %(after)s) FROM steps),
    ARRAY(SELECT step_id FROM unfinished)::text,
    ARRAY(SELECT id FROM runs WHERE is_open)::text,
    (SELECT coalesce(json_agg(json_build_array(name, labels, value, settled)), '[]')::text FROM figures WHERE value IS NOT NULL);
