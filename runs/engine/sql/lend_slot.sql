-- lend_slot.sql: lets detached children use their parent's slot, now that it waits for them.
UPDATE runs_queueentry SET lender = %(parent_id)s::uuid
WHERE lender IS NULL AND NOT holds_slot AND slot = (SELECT slot FROM runs_lease WHERE step_id = %(parent_id)s::uuid) AND step_id = ANY (ARRAY(
    SELECT id FROM runs_step WHERE parent_id = %(parent_id)s::uuid AND key = ANY (%(keys)s::uuid[]) AND NOT superseded
))
RETURNING lane, slot::text;
