-- advance_sessions.sql: lets the first turn run, in the sessions of roots that this commit has ended or queued.
-- Returns the lanes that gained work.
WITH asked AS (
    SELECT step_id FROM unnest(%(n)s::int[], %(step_id)s::uuid[]) AS asked (n, step_id)
), touched AS MATERIALIZED (
    -- A probe for each, or the planner may read every turn for the sake of having them in order.
    SELECT DISTINCT session FROM asked, LATERAL (SELECT session FROM runs_turn WHERE step_id = asked.step_id OFFSET 0) AS turn
), over AS (
    DELETE FROM runs_turn
    WHERE step_id = ANY (ARRAY(SELECT step_id FROM asked)) AND (SELECT finished_at IS NOT NULL FROM runs_step WHERE id = step_id)
    RETURNING step_id
), first_turns AS (
    SELECT (
        SELECT step_id FROM runs_turn AS turn
        WHERE turn.session = touched.session AND step_id <> ALL (ARRAY(SELECT step_id FROM over))
        ORDER BY position LIMIT 1
    ) AS step_id
    FROM touched
)
UPDATE runs_queueentry
SET hold = CASE WHEN not_before > atf_now() THEN 'delay' END,
    due_at = CASE WHEN not_before > atf_now() THEN not_before ELSE atf_now() + make_interval(secs => patience) END
WHERE step_id = ANY (ARRAY(SELECT step_id FROM first_turns)) AND hold = 'session'
RETURNING 0 AS n, lane, slot::text;
