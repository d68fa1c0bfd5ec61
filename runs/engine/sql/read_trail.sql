-- read_trail.sql: lists the new events of a step and all below it, in the order of their commits.
-- The engine's lock makes that the order of `position`, so a cursor skips nothing.
-- `step_ids` were unfinished at the last look, with `sequences` events each, when the run's newest step had the number
-- `newest`. Only they can have logged more, or started the steps that have come since. A first look has no `newest`.
-- `entries` has each event's position, step and sequence. `moved` has each changed step's count, or null once it has ended.
WITH RECURSIVE known AS MATERIALIZED (
    SELECT unnest(%(step_ids)s::uuid[]) AS id, unnest(%(sequences)s::int[]) AS seen
), new AS (
    SELECT id, last_sequence, finished_at FROM runs_step
    WHERE id = %(step_id)s::uuid AND %(newest)s::bigint IS NULL AND kind IS NULL
    UNION ALL
    SELECT id, last_sequence, finished_at FROM runs_step
    WHERE root_id = %(root_id)s::uuid AND depth > 0 AND number > %(newest)s::bigint AND kind IS NULL
        AND (parent_id IN (SELECT id FROM known)) IS TRUE  -- Not as a join, which could go through all their children.
    UNION ALL
    SELECT child.* FROM new, LATERAL (
        SELECT id, last_sequence, finished_at FROM runs_step WHERE parent_id = new.id AND kind IS NULL OFFSET 0
    ) AS child
), moved AS MATERIALIZED (
    SELECT *, 0 AS seen FROM new
    UNION ALL
    SELECT step.*, seen FROM known, LATERAL (
        SELECT id, last_sequence, finished_at FROM runs_step WHERE id = known.id AND last_sequence > seen OFFSET 0
    ) AS step
), entries AS (
    SELECT event.* FROM moved, LATERAL (
        SELECT position, step_id, sequence FROM runs_event
        WHERE step_id = moved.id AND sequence > seen AND position > %(after)s::bigint OFFSET 0
    ) AS event
    ORDER BY position LIMIT %(limit)s::int
)
SELECT
    (
        SELECT coalesce(string_agg(int8send(position) || uuid_send(step_id) || int4send(sequence), '' ORDER BY position), '')
        FROM entries
    ) AS entries,
    (
        SELECT coalesce(json_object_agg(id, CASE WHEN finished_at IS NULL THEN last_sequence END), '{}')::text
        FROM moved WHERE finished_at IS NULL OR seen > 0
    ) AS moved,
    coalesce((SELECT number FROM runs_step WHERE root_id = %(root_id)s::uuid AND depth > 0 ORDER BY number DESC LIMIT 1), 0) AS newest;
