-- read_subtree_events.sql: a page of the events of a step and all below it, in the order of their commits.
-- The engine's lock makes that the order of `position`, so a cursor skips nothing.
-- The page ends with the event that takes its payloads past `most_bytes`.
WITH RECURSIVE
\ir parts/subtree.sql
, page AS (
    SELECT subtree.target, event.* FROM subtree, LATERAL (
        SELECT step_id, sequence, attempt, at, type, position FROM runs_event
        WHERE step_id = subtree.id AND position > %(after)s::bigint
            AND (SELECT position FROM runs_event WHERE step_id = subtree.id AND sequence = subtree.last_sequence) > %(after)s::bigint
        ORDER BY sequence LIMIT %(limit)s::int
    ) AS event
    WHERE subtree.kind IS NULL
    ORDER BY position LIMIT %(limit)s::int
)
SELECT step_id::text, target, sequence, attempt, at, type, position, body FROM (
    SELECT page.*, body, sum(octet_length(body)) OVER (ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
    FROM page, LATERAL (SELECT body FROM runs_event WHERE step_id = page.step_id AND sequence = page.sequence OFFSET 0) AS event
) AS weighed
WHERE coalesce(before, 0) <= %(most_bytes)s::int
ORDER BY position;
