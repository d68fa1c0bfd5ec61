-- read_format.sql: the oldest format in which any of these steps was stored.
SELECT min(format) AS format FROM runs_step WHERE id = ANY (%(step_ids)s::uuid[]);
