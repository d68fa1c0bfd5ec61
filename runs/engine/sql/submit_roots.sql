-- submit_roots.sql: nothing → queued | running, for the first step of a run.
-- Returns the steps that were made. It makes none for an id that exists, which is a repeated request, nor for a turn
-- that `rejects` a busy session. A turn that `follows` another in this batch cannot see it, so it is told.
WITH asked AS (
    SELECT
        \ir parts/new_step_columns.sql
), judged AS (
    SELECT *, session_id IS NOT NULL AND (
        extras -> 'follows' IS NOT NULL
        OR (SELECT true FROM runs_turn WHERE session = (extras ->> 'session')::uuid LIMIT 1) IS NOT NULL
    ) AS awaits_turn
    FROM asked
    WHERE (SELECT true FROM runs_step WHERE id = asked.id) IS NULL OFFSET 0
), admitted AS (
    SELECT *, id AS root_id, NULL::uuid AS parent_id, 0 AS depth, false AS attached, caller AS owner
    FROM judged
    WHERE NOT (awaits_turn AND extras -> 'rejects' IS NOT NULL)
),
\ir parts/create_steps.sql
, turns AS (
    INSERT INTO runs_turn (step_id, session, position)
    SELECT id, (extras ->> 'session')::uuid, number FROM fresh WHERE session_id IS NOT NULL
)
SELECT n, lease::text, atf_now() AS at FROM fresh;
