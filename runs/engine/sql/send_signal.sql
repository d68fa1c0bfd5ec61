-- send_signal.sql: keeps a signal for a step that has not ended. Returns nothing for one that has.
WITH repeated AS (
    SELECT FROM runs_signal WHERE key = %(key)s::uuid
), kept AS (
    INSERT INTO runs_signal (key, root_id, step_key, name, body)
    SELECT %(key)s::uuid, root_id, CASE WHEN depth > 0 THEN key END, %(name)s::text, %(body)s::bytea FROM runs_step
    WHERE id = %(step_id)s::uuid AND finished_at IS NULL AND NOT EXISTS (SELECT FROM repeated)
    RETURNING id
)
SELECT true AS stored FROM kept UNION ALL SELECT false FROM repeated;
