-- note_failures.sql: follows attempts that this commit has ended without success.
-- Keeps a guardrail's refusal, and erases the model replies that were awaiting output guardrails, except those
-- whose tools were started: a retry needs them, so as not to start those again.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n, unnest(%(step_id)s::uuid[]) AS step_id, unnest(%(rule)s::text[]) AS rule,
        unnest(%(phase)s::text[]) AS phase, unnest(%(reason)s::text[]) AS reason
), kept AS (
    INSERT INTO runs_guardrailfailure (step_id, root_id, attempt, at, rule, phase, reason)
    SELECT asked.step_id, step.root_id, step.attempt, atf_now(), rule, phase, reason
    FROM asked, LATERAL (
        SELECT root_id, attempt FROM runs_step WHERE id = asked.step_id AND asked.rule IS NOT NULL AND state = 'failed' OFFSET 0
    ) AS step
    ON CONFLICT DO NOTHING
), erased AS (
    DELETE FROM runs_record AS record
    WHERE uuid_send(step_id) = ANY (ARRAY(SELECT uuid_send(step_id) FROM asked))
        AND kind = 'held_model' AND generation <> -1 AND (
        SELECT state IN ('failed', 'cancelled', 'timed_out') OR failures > record.generation FROM runs_step WHERE id = record.step_id
    )
    RETURNING body
)
\ir parts/drop_erased_blobs.sql
