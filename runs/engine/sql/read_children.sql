-- read_children.sql: a page of a step's children: those that a replay in this generation is `expected` to call, and
-- those that have completed. The results of the latter come too, until they add up to `most_bytes`.
WITH page AS MATERIALIZED (
    SELECT *, coalesce(generation = %(generation)s::int, false) AS expected FROM runs_step
    WHERE parent_id = %(step_id)s::uuid AND NOT superseded AND number > %(cursor)s::bigint
        AND (generation = %(generation)s::int OR state = 'completed')
    ORDER BY number + 0 LIMIT %(limit)s::int
)
SELECT
    \ir parts/step_columns.sql
    , step.number, step.key::text, step.expected, wait.key AS wait_key, wait.name AS prompt
    , CASE WHEN sum(octet_length(result.body)) OVER (ORDER BY number) <= %(most_bytes)s::int THEN result.body END AS body
FROM page AS step
LEFT JOIN LATERAL (SELECT key, name FROM runs_wait WHERE step.kind IS NOT NULL AND step_id = step.id OFFSET 0) AS wait ON true
LEFT JOIN LATERAL (
    SELECT body FROM runs_event WHERE step.state = 'completed' AND step_id = step.id AND sequence = step.last_sequence OFFSET 0
) AS result ON true
ORDER BY number;
