-- use_memory.sql: reads or changes one item for each request, and records the reply under any key in the same breath.
-- A request whose key has a record gets that reply and changes nothing. No two requests here name the same item.
-- The record of one that `lasts` is for every generation, unless it changed nothing.
-- No key has a version twice: a write goes on from the key's row, even one that has expired, or else from its scope's floor.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n,
        unnest(%(step_id)s::uuid[]) AS step_id,
        unnest(%(token)s::uuid[]) AS token,
        unnest(%(generation)s::int[]) AS generation,
        unnest(%(key)s::text[]) AS key,
        unnest(%(scope)s::text[]) AS scope,
        unnest(%(item)s::text[]) AS item,
        unnest(%(action)s::text[]) AS action,
        unnest(%(value)s::bytea[]) AS given,
        unnest(%(ttl)s::float8[]) AS ttl,
        unnest(%(if_version)s::bigint[]) AS if_version,
        unnest(%(lasts)s::bool[]) AS lasts,
        unnest(%(undoes)s::bytea[]) AS undoes,
        unnest(%(tag)s::text[]) AS tag
), held AS MATERIALIZED (
    SELECT *, (
        SELECT body FROM unnest(ARRAY[-1, asked.generation]) AS either (generation), LATERAL (
            SELECT body FROM runs_record WHERE step_id = asked.step_id AND generation = either.generation AND key = asked.key OFFSET 0
        ) AS record LIMIT 1
    ) AS recorded
    FROM asked WHERE
        \ir parts/lease_is_held.sql
), computed AS MATERIALIZED (
    SELECT held.*, old.value AS old, coalesce(old.version, 0) AS version,
        coalesce(atf_now() + make_interval(secs => ttl), CASE WHEN action <> 'set' THEN old.expires_at END) AS expires_at,
        CASE
            WHEN action = 'set' OR (action = 'incr' AND old.value IS NULL) THEN given
            WHEN action = 'incr' AND length(old.value) < 1000 AND encode(old.value, 'escape') ~ '^-?[0-9.]+([eE][-+]?\d\d?\d?)?$'
                THEN convert_to((encode(old.value, 'escape')::numeric + encode(given, 'escape')::numeric)::text, 'UTF8')
            WHEN action = 'append' AND (old.value IS NULL OR btrim(old.value, '\x20090a0d5d') = '[') THEN '[' || given || ']'
            WHEN action = 'append' AND substr(old.value, 1, 1) = '['
                THEN substr(old.value, 1, length(old.value) - 1) || ',' || given || ']'
        END AS new
    FROM held LEFT JOIN LATERAL (
        SELECT * FROM runs_memory WHERE scope = held.scope AND key = held.item AND coalesce(expires_at > atf_now(), true) OFFSET 0
    ) AS old ON true
    WHERE recorded IS NULL
), judged AS MATERIALIZED (
    SELECT *, CASE
        WHEN if_version <> version THEN 'version_conflict'
        WHEN new IS NULL AND action = 'incr' THEN 'not_a_number'
        WHEN new IS NULL AND action = 'append' THEN 'not_a_list'
        WHEN length(new) > %(value_bytes)s::int THEN 'value_too_large'
    END AS problem, CASE WHEN new IS NOT NULL THEN 1 + coalesce(
        nullif(version, 0),
        (SELECT version FROM runs_memory WHERE scope = computed.scope AND key = computed.item),
        (SELECT version FROM runs_memoryfloor WHERE scope = computed.scope),
        0
    ) END AS new_version
    FROM computed
), written AS (
    INSERT INTO runs_memory (scope, key, value, version, expires_at)
    SELECT scope, item, new, new_version, expires_at FROM judged WHERE new IS NOT NULL AND problem IS NULL
    ON CONFLICT (scope, key) DO UPDATE SET value = excluded.value, version = excluded.version, expires_at = excluded.expires_at
), removed AS (
    DELETE FROM runs_memory WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM runs_memory WHERE scope = judged.scope AND key = judged.item)
        FROM judged WHERE action = 'delete' AND problem IS NULL
    ))
    RETURNING scope, version
), floors AS (
    \ir parts/raise_memory_floors.sql
), replies AS (
    SELECT n, step_id, CASE WHEN lasts AND problem IS NULL THEN -1 ELSE generation END AS generation, key, tag, CASE
        WHEN problem IS NOT NULL THEN convert_to(format('{"version":%s,"problem":"%s"}', version, problem), 'UTF8')
        ELSE convert_to(format('{"version":%s,"value":', coalesce(new_version, version)), 'UTF8')
            || coalesce(CASE action WHEN 'get' THEN old WHEN 'incr' THEN new END, 'null') || '}'
    END AS reply
    FROM judged
), noted AS (
    INSERT INTO runs_record (step_id, generation, key, kind, item, body)
    SELECT step_id, generation, key, CASE WHEN generation < 0 THEN 'addition' ELSE 'outcome' END,
        CASE WHEN generation < 0 THEN tag END, reply
    FROM replies WHERE key IS NOT NULL
    UNION ALL
    SELECT step_id, -1, gen_random_uuid()::text, 'undone', NULL, undoes FROM judged
    WHERE undoes IS NOT NULL AND problem IS NULL
)
SELECT n, reply FROM replies UNION ALL SELECT n, recorded FROM held WHERE recorded IS NOT NULL;
