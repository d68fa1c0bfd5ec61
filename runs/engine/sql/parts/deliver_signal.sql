-- Answers the oldest open wait that the one row of `offered` can go to. `receiver` is that wait, if there is any.
receiver AS MATERIALIZED (
    SELECT listener.step_id FROM offered, LATERAL (
        SELECT step_id FROM runs_listener AS listener
        WHERE root_id = offered.root_id AND name = offered.name AND address = coalesce(offered.step_key, offered.root_id)
            AND (
                SELECT
                    \ir parts/wait_is_open.sql
                FROM runs_wait AS wait WHERE step_id = listener.step_id
            )
        ORDER BY position LIMIT 1
    ) AS listener
), served AS (
    DELETE FROM runs_listener WHERE step_id = (SELECT step_id FROM receiver)
), answered AS (
    UPDATE runs_wait SET answer = (SELECT body FROM offered) WHERE step_id = (SELECT step_id FROM receiver)
), due AS (
    UPDATE runs_queueentry SET due_at = atf_now() WHERE step_id = (SELECT step_id FROM receiver)
)
