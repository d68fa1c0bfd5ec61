-- decide_approval.sql: gives an open approval its decision, which makes it due. Returns nothing if it was not open.
WITH answered AS (
    UPDATE runs_wait AS wait SET answer = %(decision)s::bytea
    -- A plain test of `kind` would let the planner go through the index of all approvals.
    WHERE step_id = %(step_id)s::uuid AND kind || '' = 'approval' AND
        \ir parts/wait_is_open.sql
    RETURNING step_id
)
UPDATE runs_queueentry SET due_at = atf_now() WHERE step_id = (SELECT step_id FROM answered)
RETURNING true AS is_due;
