-- take_signal.sql: gives a wait that this commit has made the oldest signal for it, or lists it until one comes.
-- Returns a row if the wait is now due.
WITH wait AS MATERIALIZED (
    SELECT step_id, root_id, parent_id, name, position FROM runs_wait
    WHERE step_id = %(step_id)s::uuid AND xmin = pg_current_xact_id()::xid
), addresses AS MATERIALIZED (
    SELECT root_id AS address FROM wait
    UNION ALL
    SELECT key FROM runs_step WHERE id = (SELECT parent_id FROM wait WHERE parent_id <> root_id)
), oldest AS MATERIALIZED (
    SELECT min((
        SELECT id FROM runs_signal
        WHERE root_id = wait.root_id AND name = wait.name AND coalesce(taken_by, step_key, root_id) = address
        ORDER BY id + 0 LIMIT 1
    )) AS id
    FROM wait, addresses
), taken AS (
    UPDATE runs_signal SET taken_by = %(step_id)s::uuid WHERE id = (SELECT id FROM oldest)
    RETURNING taken_by, body
), listed AS (
    INSERT INTO runs_listener (step_id, address, root_id, name, position)
    SELECT step_id, address, root_id, name, position FROM wait, addresses WHERE (SELECT id FROM oldest) IS NULL
), answered AS (
    UPDATE runs_wait SET answer = (SELECT body FROM taken) WHERE step_id = (SELECT taken_by FROM taken)
)
UPDATE runs_queueentry SET due_at = atf_now() WHERE step_id = (SELECT taken_by FROM taken)
RETURNING true AS is_due;
