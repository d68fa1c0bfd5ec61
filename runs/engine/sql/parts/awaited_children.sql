-- The child of `asked.step_id` under each of `asked.keys`; NULL for one that does not exist.
(
    SELECT
        \ir parts/child_by_key.sql
        AS id
    FROM (SELECT asked.step_id, unnest(asked.keys) AS key) AS asked OFFSET 0
)
