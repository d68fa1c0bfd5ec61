-- match_signal.sql: gives the oldest signal of this name that has a wait to the oldest such wait, which is then due.
-- It follows each new signal and each new wait, so there is never more than one pair to make.
WITH pair AS MATERIALIZED (
    SELECT signal.id, signal.body, wait.step_id
    FROM (
        SELECT * FROM runs_signal
        WHERE root_id = %(root_id)s::uuid AND name = %(name)s::text AND taken_by IS NULL ORDER BY id
    ) AS signal, LATERAL (
        SELECT step_id FROM runs_wait AS wait
        WHERE root_id = signal.root_id AND kind = 'signal' AND name = signal.name
            AND (signal.step_key IS NULL OR signal.step_key = (SELECT key FROM runs_step WHERE id = wait.parent_id))
            AND
            \ir parts/wait_is_open.sql
        ORDER BY position + 0 LIMIT 1
    ) AS wait
    ORDER BY signal.id LIMIT 1
), taken AS (
    UPDATE runs_signal SET taken_by = (SELECT step_id FROM pair) WHERE id = (SELECT id FROM pair)
), answered AS (
    UPDATE runs_wait SET answer = (SELECT body FROM pair) WHERE step_id = (SELECT step_id FROM pair)
)
UPDATE runs_queueentry SET due_at = atf_now() WHERE step_id = (SELECT step_id FROM pair)
RETURNING true AS is_due;
