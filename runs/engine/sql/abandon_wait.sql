-- abandon_wait.sql: closes a wait that its handler has given up, and passes on the signal that it may have taken.
WITH asked AS (
    SELECT %(step_id)s::uuid AS step_id, %(token)s::uuid AS token
), held AS MATERIALIZED (
    SELECT (
        SELECT id FROM runs_step WHERE parent_id = asked.step_id AND key = %(key)s::uuid AND kind IS NOT NULL
        ORDER BY number + 0 DESC LIMIT 1
    ) AS wait_id
    FROM asked WHERE
        \ir parts/lease_is_held.sql
), forgotten AS (
    UPDATE runs_step SET superseded = true WHERE id = (SELECT wait_id FROM held)
), closed AS (
    UPDATE runs_wait SET answer = 'null' WHERE step_id = (SELECT wait_id FROM held) AND kind = 'signal'
    RETURNING root_id, name
), unlisted AS (
    DELETE FROM runs_listener WHERE step_id = (SELECT wait_id FROM held)
), offered AS MATERIALIZED (
    SELECT * FROM runs_signal
    WHERE root_id = (SELECT root_id FROM closed) AND name = (SELECT name FROM closed)
        AND coalesce(taken_by, step_key, root_id) = (SELECT wait_id FROM held)
),
\ir parts/deliver_signal.sql
, freed AS (
    UPDATE runs_signal SET taken_by = (SELECT step_id FROM receiver) WHERE id = (SELECT id FROM offered)
)
SELECT wait_id::text, EXISTS (SELECT FROM receiver) AS is_due FROM held;
