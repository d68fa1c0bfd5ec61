-- read_waits.sql: how the children in `keys` stand. Each is `moving`, `stopped` with a lease, or see `standstill.sql`.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n, unnest(%(step_id)s::uuid[]) AS step_id, unnest(%(keys)s::text[])::uuid[] AS keys
)
SELECT n, array_agg(coalesce(
    \ir parts/standstill.sql
    , (SELECT CASE WHEN warm THEN 'wait' WHEN stopped THEN 'stopped' END FROM runs_lease WHERE step_id = child.id), 'moving'
)) AS standings
FROM asked
CROSS JOIN LATERAL
    \ir parts/awaited_children.sql
    AS child
GROUP BY n;
