-- Why the step whose id is `child.id` cannot move, if it is in the queue and cannot:
-- a `wait`, which can last for days, a `limit` on concurrency, or a `hold` by a rate, a pause or a recovery.
(
    SELECT CASE
        WHEN hold IN ('sleep', 'signal', 'approval', 'parked', 'delay') THEN 'wait'
        WHEN hold IN ('rate', 'apart') OR hold IS NULL AND target
            \ir parts/is_paused.sql
        THEN 'hold'
        WHEN hold IS NULL AND
            \ir parts/lacks_slot.sql
        THEN CASE WHEN (
            -- Those that hold the slot are in waits themselves, and so in no ring of steps that wait for slots.
            SELECT bool_and(
                (SELECT warm FROM runs_lease WHERE step_id = holder.step_id) IS TRUE
                OR (SELECT hold IN ('parked', 'backoff') FROM runs_queueentry WHERE step_id = holder.step_id) IS TRUE
            ) FROM
                \ir parts/slot_holders.sql
                AS holder
        ) AND entry.slot IS DISTINCT FROM (SELECT slot FROM runs_lease WHERE step_id = asked.step_id) THEN 'wait' ELSE 'limit' END
    END
    FROM runs_queueentry AS entry WHERE step_id = child.id
)
