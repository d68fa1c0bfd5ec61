-- copy_run_memory.sql: gives a retry, as it is made, the memory that the steps it reuses left behind.
-- The floor goes with it, since those steps may have returned the versions of items that have gone.
WITH made AS MATERIALIZED (
    SELECT 'run:' || id AS scope FROM runs_step WHERE id = %(step_id)s::uuid AND xmin = pg_current_xact_id()::xid
), floor AS (
    INSERT INTO runs_memoryfloor (scope, version)
    SELECT made.scope, version FROM made, runs_memoryfloor AS old WHERE old.scope = 'run:' || %(retry_of)s::uuid
)
INSERT INTO runs_memory (scope, key, value, version, expires_at)
SELECT made.scope, key, value, version, expires_at FROM made, runs_memory AS old
WHERE old.scope = 'run:' || %(retry_of)s::uuid;
