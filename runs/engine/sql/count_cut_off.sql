-- count_cut_off.sql: counts the model calls that were in flight in attempts that this commit has taken from their workers.
-- Their events go before the one that ended the attempt, which can still be moved, as no one else has seen it.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n, unnest(%(step_id)s::uuid[]) AS step_id
), cut AS (
    DELETE FROM runs_opencall AS call
    WHERE step_id = ANY (ARRAY(SELECT step_id FROM asked)) AND (SELECT true FROM runs_lease WHERE step_id = call.step_id) IS NULL
        AND (
            SELECT xmin = pg_current_xact_id()::xid FROM runs_event
            WHERE step_id = call.step_id AND sequence = (SELECT last_sequence FROM runs_step WHERE id = call.step_id)
        )
    RETURNING *
), step AS (
    UPDATE runs_step SET last_sequence = last_sequence + counted.calls
    FROM (SELECT step_id, count(*) AS calls FROM cut GROUP BY step_id) AS counted
    WHERE id = ANY (ARRAY(SELECT step_id FROM cut)) AND id = counted.step_id
    RETURNING id, root_id, attempt, target, last_sequence, calls
), ending AS (
    DELETE FROM runs_event AS event USING step
    WHERE step_id = ANY (ARRAY(SELECT id FROM step)) AND step_id = step.id AND sequence = last_sequence - calls
    RETURNING event.*, last_sequence
), logged AS (
    INSERT INTO runs_event (step_id, sequence, attempt, at, type, key, body)
    SELECT step_id, sequence - 1 + row_number() OVER (PARTITION BY step_id ORDER BY id), attempt, at, 'progress', id, event
    FROM cut JOIN ending USING (step_id)
    UNION ALL
    SELECT step_id, last_sequence, attempt, at, type, key, body FROM ending
    ORDER BY 1, 2
)
INSERT INTO runs_modelcall (id, step_id, root_id, attempt, at, node, model)
SELECT cut.id, step_id, root_id, attempt, atf_now(), split_part(target, '.', 1), model FROM cut JOIN step ON step.id = step_id;
