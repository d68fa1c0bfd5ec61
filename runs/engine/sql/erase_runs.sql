-- erase_runs.sql: removes whole runs, unless one has an unfinished step or a retry that stays, which builds on it.
-- `passed_ids` are retries that earlier batches of a dry run have come to.
-- A session's memory goes with its last turn. Returns each run's size and, unless it went or with `dry_run` would go,
-- what kept it.
WITH asked AS MATERIALIZED (
    SELECT id, step_count, owner, session_id, retry_of, CASE
        WHEN finished_at IS NULL THEN 'unfinished'
        WHEN (SELECT true FROM runs_step WHERE root_id = root.id AND depth > 0 AND finished_at IS NULL LIMIT 1)
            OR (SELECT true FROM runs_closing WHERE root_id = root.id LIMIT 1) THEN 'unfinished_steps'
    END AS kept_by
    FROM runs_step AS root WHERE id = ANY (%(root_ids)s::uuid[] || %(passed_ids)s::uuid[])
), chosen AS MATERIALIZED (
    SELECT * FROM asked AS root WHERE id = ANY (%(root_ids)s::uuid[]) AND NOT EXISTS (
        WITH RECURSIVE retries AS (
            SELECT root.id
            UNION ALL
            SELECT retry.id FROM retries, LATERAL (SELECT id FROM runs_step WHERE retry_of = retries.id OFFSET 0) AS retry
        )
        SELECT FROM retries WHERE id NOT IN (SELECT id FROM asked WHERE kept_by IS NULL)
    )
), roots AS MATERIALIZED (
    SELECT ARRAY(SELECT id FROM chosen WHERE NOT %(dry_run)s::bool) AS ids
), steps AS MATERIALIZED (
    SELECT ids || ARRAY(SELECT id FROM runs_step WHERE root_id = ANY (ids) AND depth > 0) AS ids FROM roots
), scopes AS (
    SELECT 'run:' || id AS scope FROM chosen
    UNION ALL
    SELECT 'session:' || owner || ':' || session_id FROM chosen
    WHERE (
        SELECT true FROM runs_step
        WHERE session_id = chosen.session_id AND parent_id IS NULL AND owner || '' = chosen.owner
            AND id <> ALL ((SELECT ids FROM roots)::uuid[])
        LIMIT 1
    ) IS NULL AND session_id IS NOT NULL
), emptied AS MATERIALIZED (
    SELECT ARRAY(SELECT scope FROM scopes WHERE NOT %(dry_run)s::bool) AS scopes
),
memory AS (DELETE FROM runs_memory WHERE scope = ANY ((SELECT scopes FROM emptied)::text[])),
floors AS (DELETE FROM runs_memoryfloor WHERE scope = ANY ((SELECT scopes FROM emptied)::text[])),
events AS (DELETE FROM runs_event WHERE step_id = ANY ((SELECT ids FROM steps)::uuid[])),
attempts AS (DELETE FROM runs_attempt WHERE step_id = ANY ((SELECT ids FROM steps)::uuid[])),
records AS (DELETE FROM runs_record WHERE step_id = ANY ((SELECT ids FROM steps)::uuid[])),
budgets AS (DELETE FROM runs_budget WHERE step_id = ANY ((SELECT ids FROM steps)::uuid[])),
blobs AS (DELETE FROM runs_blob WHERE root_id = ANY ((SELECT ids FROM roots)::uuid[])),
calls AS (DELETE FROM runs_modelcall WHERE root_id = ANY ((SELECT ids FROM roots)::uuid[])),
violations AS (DELETE FROM runs_guardrailfailure WHERE root_id = ANY ((SELECT ids FROM roots)::uuid[])),
waits AS (DELETE FROM runs_wait WHERE root_id = ANY ((SELECT ids FROM roots)::uuid[])),
signals AS (DELETE FROM runs_signal WHERE root_id = ANY ((SELECT ids FROM roots)::uuid[])),
old_marks AS (DELETE FROM runs_erasedretry WHERE retry_of = ANY ((SELECT ids FROM roots)::uuid[])),
marks AS (
    INSERT INTO runs_erasedretry (retry_of)
    SELECT retry_of FROM chosen
    WHERE NOT %(dry_run)s::bool AND retry_of <> ALL ((SELECT ids FROM roots)::uuid[]) AND retry_of IS NOT NULL
    ON CONFLICT DO NOTHING
),
gone AS (DELETE FROM runs_step WHERE id = ANY ((SELECT ids FROM steps)::uuid[]))
SELECT step_count, CASE WHEN id NOT IN (SELECT id FROM chosen) THEN coalesce(kept_by, 'retried') END AS kept_by
FROM asked WHERE id = ANY (%(root_ids)s::uuid[]);
