-- read_leftovers.sql: what the sweep has to do besides leases, such as closings that their server has not finished.
-- It also notes that a sweep has run.
WITH noted AS (
    INSERT INTO runs_pulse (id, swept_at) VALUES (1, atf_now()) ON CONFLICT (id) DO UPDATE SET swept_at = excluded.swept_at
)
SELECT
    (SELECT min(expires_at) <= atf_now() FROM runs_memory) AS has_expired_memory,
    (SELECT min(next_at) <= atf_now() FROM nodes_schedule) AS has_ticks,
    (SELECT min(due_at) <= atf_now() FROM runs_queueentry) AS has_due,
    (SELECT true FROM runs_queueentry WHERE is_recovered AND hold = 'apart' LIMIT 1) AS has_apart,
    ARRAY(SELECT id FROM runs_closing WHERE created_at < atf_now() - interval '2 seconds') AS closing_ids,
    (SELECT last_value FROM runs_step_number) AS steps_made;
