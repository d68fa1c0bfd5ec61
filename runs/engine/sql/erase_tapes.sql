-- erase_tapes.sql: follows steps that this commit has completed, which nothing will replay.
WITH erased AS (
    DELETE FROM runs_record AS record
    WHERE uuid_send(step_id) = ANY (ARRAY(
        SELECT uuid_send(step_id) FROM unnest(%(n)s::int[], %(step_id)s::uuid[]) AS asked (n, step_id)
    )) AND kind = 'tape' AND (SELECT state = 'completed' FROM runs_step WHERE id = record.step_id)
    RETURNING body
)
\ir parts/drop_erased_blobs.sql
