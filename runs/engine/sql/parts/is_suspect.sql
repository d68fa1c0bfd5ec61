-- True if `step`, under `lease`, may be what crashes its workers: it has been recovered, is running, and has not yet
-- lasted twice as long as it did before.
(step.recoveries > 0 AND NOT lease.waiting AND atf_now() < lease.started_at + 2 *
    \ir parts/lost_attempt_length.sql
)
