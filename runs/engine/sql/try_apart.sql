-- try_apart.sql: lets claims see a step that was held `apart`.
UPDATE runs_queueentry SET hold = NULL WHERE step_id = %(step_id)s::uuid AND hold || '' = 'apart'
RETURNING lane, slot::text;
