-- read_rate_lines.sql: each caller, target and owner for which a rate policy holds children, in one probe each.
WITH RECURSIVE lines AS (
    (SELECT rated_caller, target, owner FROM runs_queueentry WHERE hold = 'rate' ORDER BY rated_caller, target, owner LIMIT 1)
    UNION ALL
    SELECT following.* FROM lines, LATERAL (
        SELECT rated_caller, target, owner FROM runs_queueentry
        WHERE hold = 'rate' AND (rated_caller, target, owner) > (lines.rated_caller, lines.target, lines.owner)
        ORDER BY rated_caller, target, owner LIMIT 1
    ) AS following
)
SELECT * FROM lines;
