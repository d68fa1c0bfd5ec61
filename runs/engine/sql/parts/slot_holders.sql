-- The steps that hold `entry.slot`: those with a lease, and those that have kept a lock in the queue.
-- A step that has never been claimed holds nothing, so one that no worker takes blocks nobody.
(
    SELECT step_id, lender FROM runs_lease WHERE slot = entry.slot
    UNION ALL
    SELECT step_id, lender FROM runs_queueentry WHERE slot = entry.slot AND holds_slot
)
