-- read_records.sql: a page of what a handler of this generation gets back, in the order of saving.
-- From before a retry, of the step or of its run, it gets the records that last and the tapes.
SELECT id, key, kind, item, body, step_id <> %(step_id)s::uuid OR generation <> %(generation)s::int AS is_earlier
FROM (
    SELECT * FROM runs_record
    WHERE step_id = %(step_id)s::uuid AND (generation IN (-1, %(generation)s::int) OR kind = 'tape') AND kind <> 'spent'
    UNION ALL
    SELECT * FROM runs_record
    WHERE step_id = ANY (%(priors)s::uuid[]) AND (generation = -1 OR kind = 'tape') AND (kind <> 'join' OR %(keeps_joins)s::bool)
    OFFSET 0
) AS record
WHERE id > %(cursor)s::bigint
ORDER BY id LIMIT %(limit)s::int;
