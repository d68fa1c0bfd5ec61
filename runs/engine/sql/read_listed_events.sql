-- read_listed_events.sql: these events of these steps, up to the one that takes their payloads past `most_bytes`.
SELECT step_id::text, (SELECT target FROM runs_step WHERE id = step_id), sequence, attempt, at, type, position, body FROM (
    SELECT event.*, sum(octet_length(body)) OVER (ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
    FROM unnest(%(step_ids)s::uuid[], %(sequences)s::int[]) AS asked (step_id, sequence),
        LATERAL (SELECT * FROM runs_event WHERE step_id = asked.step_id AND sequence = asked.sequence OFFSET 0) AS event
) AS weighed
WHERE coalesce(before, 0) <= %(most_bytes)s::int
ORDER BY position;
