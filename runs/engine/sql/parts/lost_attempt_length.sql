-- How long `step` had been going when it last lost a lease.
(SELECT finished_at - started_at FROM runs_attempt WHERE step_id = step.id AND outcome = 'lease_lost' ORDER BY number DESC LIMIT 1)
