-- One row on how `entry.slot` is used: how many places are `occupied`, and which holders are `lendable`.
-- A holder lends its place to one step below it at a time, so that a waiting parent never blocks its own children.
(
    WITH holders AS MATERIALIZED
        \ir parts/slot_holders.sql
    SELECT count(*) FILTER (WHERE lender IS NULL OR lender NOT IN (SELECT step_id FROM holders)) AS occupied,
        coalesce(array_agg(step_id) FILTER (
            WHERE step_id NOT IN (SELECT lender FROM holders WHERE lender IS NOT NULL)
        ), '{}') AS lendable
    FROM holders WHERE entry.slot IS NOT NULL
)
