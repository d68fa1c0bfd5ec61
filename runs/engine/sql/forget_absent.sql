-- forget_absent.sql: removes servers and workers that have been gone for a day.
-- A node's latest worker stays, as queue timeouts count from when it was last there.
WITH servers AS (
    DELETE FROM runs_server WHERE beat_at < atf_now() - interval '1 day'
), buckets AS (
    DELETE FROM runs_ratebucket WHERE paid_off_at < atf_now() - interval '1 minute'
), calls AS (
    -- Those that a worker announced and never counted, though it ended its attempt itself.
    -- If this very commit has ended the attempt, `count_cut_off` is still to come.
    DELETE FROM runs_opencall AS call WHERE (SELECT true FROM runs_lease WHERE step_id = call.step_id) IS NULL
        AND (SELECT xmin = pg_current_xact_id()::xid FROM runs_step WHERE id = call.step_id) IS NOT TRUE
)
DELETE FROM nodes_worker AS worker
WHERE expires_at < atf_now() - interval '1 day'
    AND expires_at < (SELECT max(expires_at) FROM nodes_worker WHERE node_id = worker.node_id)
    AND (SELECT true FROM runs_lease WHERE worker_id = worker.id LIMIT 1) IS NULL;
