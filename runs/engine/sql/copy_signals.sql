-- copy_signals.sql: gives a retry, as it is made, the signals to the old run that no wait received.
-- A large one still refers to the old run's blob, and a run is never erased before its retries.
INSERT INTO runs_signal (key, root_id, step_key, name, body)
SELECT gen_random_uuid(), %(step_id)s::uuid, step_key, name, body FROM runs_signal AS signal
WHERE root_id = %(retry_of)s::uuid
    AND (SELECT state FROM runs_step WHERE id = signal.taken_by) IS DISTINCT FROM 'completed'
    AND (SELECT xmin = pg_current_xact_id()::xid FROM runs_step WHERE id = %(step_id)s::uuid)
ORDER BY id + 0;
