-- read_children.sql: a page of the children that a replay of a step may call again.
-- The results of those that have completed come too, until they add up to `most_bytes`.
-- Given no `known` numbers it looks at all of the step's children, and its first row lists those that it found.
WITH found AS MATERIALIZED (
    SELECT id, number, target, key, kind, state, last_sequence, created_at, finished_at, generation FROM (
        SELECT * FROM runs_step
        WHERE cardinality(%(known)s::bigint[]) = 0 AND parent_id = %(step_id)s::uuid AND number + 0 > %(cursor)s::bigint
        UNION ALL
        SELECT * FROM runs_step WHERE root_id = %(root_id)s::uuid AND number = ANY (%(known)s::bigint[]) AND depth > 0
    ) AS child
    WHERE NOT superseded
), page AS MATERIALIZED (
    SELECT * FROM found ORDER BY number LIMIT %(limit)s::int
)
SELECT step.id::text, step.target, step.key::text, step.created_at, step.finished_at, wait.key AS wait_key,
    wait.name AS prompt, coalesce(generation = %(generation)s::int, false) AS expected, step.number AS place,
    CASE WHEN number = (SELECT min(number) FROM page) THEN ARRAY(SELECT number FROM found ORDER BY number) END AS places,
    CASE WHEN sum(octet_length(result.body)) OVER (ORDER BY number) <= %(most_bytes)s::int THEN result.body END AS body
FROM page AS step
LEFT JOIN LATERAL (SELECT key, name FROM runs_wait WHERE step.kind IS NOT NULL AND step_id = step.id OFFSET 0) AS wait ON true
LEFT JOIN LATERAL (
    SELECT body FROM runs_event WHERE step.state = 'completed' AND step_id = step.id AND sequence = step.last_sequence OFFSET 0
) AS result ON true
ORDER BY number;
