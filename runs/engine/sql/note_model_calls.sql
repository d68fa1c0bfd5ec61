-- note_model_calls.sql: keeps which model calls are in flight, in case their attempt ends before they are counted.
-- `event` is what such a call would then log. With no `model`, the call was refused and is forgotten.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n,
        unnest(%(step_id)s::uuid[]) AS step_id,
        unnest(%(token)s::uuid[]) AS token,
        unnest(%(key)s::uuid[]) AS key,
        unnest(%(model)s::text[]) AS model,
        unnest(%(event)s::bytea[]) AS event
), held AS MATERIALIZED (
    SELECT * FROM asked WHERE
        \ir parts/lease_is_held.sql
), opened AS (
    INSERT INTO runs_opencall (id, step_id, model, event)
    SELECT key, step_id, model, event FROM held
    WHERE model IS NOT NULL AND (SELECT true FROM runs_event WHERE key = held.key) IS NULL
    ON CONFLICT (id) DO UPDATE SET model = excluded.model, event = excluded.event
), refused AS (
    DELETE FROM runs_opencall WHERE id = ANY (ARRAY(SELECT key FROM held WHERE model IS NULL))
)
SELECT n FROM held;
