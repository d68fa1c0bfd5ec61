-- advance_slots.sql: shows claims the next steps of each group under a concurrency limit that has room.
-- The rest stay behind, so that no claim has to step over a full group's backlog. Each lane, caller and depth has a
-- front of its own, as a claim may take only one of them. Returns the lanes that have something to claim.
WITH RECURSIVE groups AS MATERIALIZED (
    SELECT * FROM unnest(%(slots)s::uuid[]) AS entry (slot), LATERAL
        \ir parts/slot_use.sql
        AS slot_use
), kinds AS (
    SELECT first.*, occupied FROM groups AS asked, LATERAL (
        SELECT slot, lane, owner, depth, slot_limit FROM runs_queueentry
        WHERE slot = asked.slot AND hold IS NULL
        ORDER BY lane, owner, depth, priority DESC, position LIMIT 1
    ) AS first
    UNION ALL
    SELECT following.*, kinds.occupied FROM kinds, LATERAL (
        SELECT slot, lane, owner, depth, slot_limit FROM runs_queueentry
        WHERE slot = kinds.slot AND hold IS NULL AND (lane, owner, depth) > (kinds.lane, kinds.owner, kinds.depth)
        ORDER BY lane, owner, depth, priority DESC, position LIMIT 1
    ) AS following
), front AS MATERIALIZED (
    SELECT entry.* FROM kinds, LATERAL (
        SELECT step_id, slot, lane, is_behind FROM runs_queueentry
        WHERE slot = kinds.slot AND hold IS NULL AND lane = kinds.lane AND owner = kinds.owner AND depth = kinds.depth
        ORDER BY priority DESC, position
        LIMIT greatest(kinds.slot_limit - kinds.occupied, 0)
    ) AS entry
    UNION ALL
    SELECT entry.* FROM groups, unnest(lendable) AS holder (step_id), LATERAL (
        SELECT step_id, slot, lane, is_behind FROM runs_queueentry WHERE lender = holder.step_id AND hold IS NULL
        ORDER BY depth DESC, position LIMIT 1
    ) AS entry
    UNION ALL
    SELECT entry.* FROM groups, LATERAL (
        SELECT step_id, slot, lane, is_behind FROM runs_queueentry WHERE slot = groups.slot AND holds_slot AND hold || '' IS NULL OFFSET 0
    ) AS entry
), advanced AS (
    UPDATE runs_queueentry SET is_behind = false WHERE step_id = ANY (ARRAY(SELECT step_id FROM front WHERE is_behind))
), overtaken AS (
    -- Or a front would grow with each step of a higher priority.
    UPDATE runs_queueentry SET is_behind = true
    WHERE slot = ANY (ARRAY(SELECT slot FROM front WHERE is_behind)) AND NOT is_behind
        AND NOT holds_slot AND lender IS NULL AND step_id NOT IN (SELECT step_id FROM front)
)
SELECT DISTINCT lane, NULL AS slot FROM front;
