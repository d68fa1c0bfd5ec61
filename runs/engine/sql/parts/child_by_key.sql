-- The id of the child that `asked.step_id` has already started under `asked.key`, or NULL.
(SELECT id FROM runs_step WHERE parent_id = asked.step_id AND key = asked.key AND NOT superseded)
