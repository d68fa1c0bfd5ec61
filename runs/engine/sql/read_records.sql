-- read_records.sql: a page of what a handler of this generation gets back, in the order of saving.
-- From before a retry, of the step or of its run, it gets the records that last and the tapes.
-- Given no `known` ids it looks at all of the step's records, and its first row lists those that it found.
WITH found AS MATERIALIZED (
    SELECT * FROM (
        SELECT * FROM runs_record
        WHERE step_id = %(step_id)s::uuid AND (generation IN (-1, %(generation)s::int) OR kind = 'tape') AND kind <> 'spent'
        UNION ALL
        SELECT * FROM runs_record
        WHERE step_id = ANY (%(priors)s::uuid[]) AND (generation = -1 OR kind = 'tape') AND (kind <> 'join' OR %(keeps_joins)s::bool)
        OFFSET 0
    ) AS record
    WHERE cardinality(%(known)s::bigint[]) = 0 AND id > %(cursor)s::bigint
    UNION ALL
    SELECT * FROM runs_record WHERE id = ANY (%(known)s::bigint[])
)
SELECT key, kind, item, body, step_id <> %(step_id)s::uuid OR generation <> %(generation)s::int AS is_earlier, id AS place,
    CASE WHEN id = (SELECT min(id) FROM found) THEN ARRAY(SELECT id FROM found ORDER BY id) END AS places
FROM (SELECT * FROM found ORDER BY id LIMIT %(limit)s::int) AS page
ORDER BY id;
