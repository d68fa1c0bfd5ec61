-- submit_children.sql: nothing → queued | running, for a step that a running step calls.
-- Returns a verdict for each. A stale lease matches nothing, so it cannot fail its batch.
WITH asked AS (
    SELECT
        \ir parts/new_step_columns.sql
        , unnest(%(step_id)s::uuid[]) AS step_id
        , unnest(%(token)s::uuid[]) AS token
        , unnest(%(root_id)s::uuid[]) AS root_id
        , unnest(%(depth)s::int[]) AS depth
        , unnest(%(attached)s::bool[]) AS attached
        , unnest(%(owner)s::text[]) AS owner
), held AS MATERIALIZED (
    SELECT *,
        \ir parts/child_by_key.sql
        AS existing_id
    FROM asked
    WHERE
        \ir parts/lease_is_held.sql
), judged AS MATERIALIZED (
    SELECT *, CASE
        WHEN existing_id IS NOT NULL THEN 'existing'
        WHEN (SELECT step_count FROM runs_step WHERE id = held.root_id)
            + count(*) FILTER (WHERE existing_id IS NULL) OVER (PARTITION BY root_id ORDER BY n)
            > %(max_steps)s::int THEN 'too_many_steps'
        ELSE 'created'
    END AS verdict
    FROM held
), admitted AS (
    SELECT *, step_id AS parent_id, false AS awaits_turn FROM judged WHERE verdict = 'created'
),
\ir parts/create_steps.sql
, counted AS (
    UPDATE runs_step SET step_count = step_count + added.count
    FROM (SELECT root_id, count(*) FROM fresh WHERE extras -> 'kind' IS NULL GROUP BY root_id) AS added
    WHERE id = ANY (ARRAY(SELECT root_id FROM fresh)) AND id = added.root_id
)
SELECT n, verdict, NULL AS existing_id, lease::text, atf_now() AS at FROM fresh
UNION ALL
SELECT n, verdict, existing_id::text, NULL, NULL FROM judged WHERE verdict <> 'created';
