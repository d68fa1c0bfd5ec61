-- True if the queue's `entry` is held by its concurrency limit.
(entry.slot IS NOT NULL AND NOT entry.holds_slot AND (entry.is_behind OR (
    SELECT count(*) FROM
        \ir parts/slot_holders.sql
        AS holders
) >= entry.slot_limit))
