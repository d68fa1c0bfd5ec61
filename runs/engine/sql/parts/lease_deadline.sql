-- The deadline of `lease`. Once it has been warm, its step has its whole timeout again.
CASE WHEN lease.warm THEN atf_now() + make_interval(secs => (SELECT timeout_seconds FROM runs_step WHERE id = lease.step_id))
    ELSE lease.deadline_at END
