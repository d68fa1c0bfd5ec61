-- Puts each row of `step`, which has its `hold` and `due_at`, back in the queue. Its lease is in `released`.
queued AS (
    INSERT INTO runs_queueentry (
        step_id, root_id, position, lane, target, owner, priority, depth, hold, due_at, slot, slot_limit, holds_slot,
        is_behind, lender, is_recovered
    )
    SELECT id, root_id, number, split_part(target, '.', 1) || '@' || version, target, owner, priority, depth, hold,
        due_at, step.slot, slot_limit, exclusive IS TRUE, step.slot IS NOT NULL AND exclusive IS NOT TRUE,
        CASE WHEN exclusive THEN released.lender ELSE step.lender END, recoveries > 0
    FROM step JOIN released ON released.step_id = step.id
    RETURNING step_id, lane
)
