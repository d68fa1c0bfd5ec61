-- read_child.sql: the child that a step has already started under this key.
SELECT
    \ir parts/child_by_key.sql
    ::text AS id
FROM (SELECT %(step_id)s::uuid AS step_id, %(key)s::uuid AS key) AS asked;
