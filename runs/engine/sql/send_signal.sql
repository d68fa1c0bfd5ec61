-- send_signal.sql: gives a signal to the oldest wait for it, or keeps it until there is one.
-- Returns nothing for a step that has ended.
WITH repeated AS (
    SELECT FROM runs_signal WHERE key = %(key)s::uuid
), offered AS MATERIALIZED (
    SELECT root_id, CASE WHEN depth > 0 THEN key END AS step_key, %(name)s::text AS name, %(body)s::bytea AS body
    FROM runs_step
    WHERE id = %(step_id)s::uuid AND finished_at IS NULL AND NOT EXISTS (SELECT FROM repeated)
),
\ir parts/deliver_signal.sql
, kept AS (
    INSERT INTO runs_signal (key, root_id, step_key, name, body, taken_by)
    SELECT %(key)s::uuid, root_id, step_key, name, body, (SELECT step_id FROM receiver) FROM offered
    RETURNING taken_by
)
SELECT true AS stored, taken_by IS NOT NULL AS is_due FROM kept UNION ALL SELECT false, false FROM repeated;
