-- forget_expired.sql: removes a batch of items of memory whose time to live has passed.
WITH removed AS (
    DELETE FROM runs_memory
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM runs_memory WHERE expires_at <= atf_now() LIMIT 1000))
    RETURNING scope, version
)
\ir parts/raise_memory_floors.sql
;
