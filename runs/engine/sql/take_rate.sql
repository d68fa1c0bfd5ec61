-- take_rate.sql: spends calls from all of these allowances alike, as far as each has room.
-- With no `owner` it is one call, for a root. With one, it lets go up to `most` of the children that a rate holds in
-- that owner's runs, for this caller and target. Returns how many it took, and the seconds until each has room again.
WITH asker AS (
    SELECT %(owner)s::text IS NULL AS is_root
), line AS MATERIALIZED (
    SELECT step_id, row_number() OVER (ORDER BY priority DESC, position) AS place FROM (
        SELECT step_id, priority, position FROM runs_queueentry
        WHERE hold = 'rate' AND rated_caller = %(caller)s::text AND target = %(target)s::text AND owner = %(owner)s::text
        ORDER BY priority DESC, position LIMIT %(most)s::int
    ) AS front
), allowances AS MATERIALIZED (
    SELECT allowance.*, bucket.last_was_root, bucket.wanted_until, debt, greatest(debt, reserved) - burst_seconds AS room_in
    FROM unnest(%(buckets)s::uuid[], %(intervals)s::float8[], %(bursts)s::float8[]) WITH ORDINALITY
        AS allowance (key, interval_seconds, burst_seconds, place)
    CROSS JOIN asker
    LEFT JOIN LATERAL (
        SELECT *, date_part('epoch', paid_off_at - atf_now()) AS owed FROM runs_ratebucket WHERE key = allowance.key OFFSET 0
    ) AS bucket ON true
    CROSS JOIN LATERAL (
        -- Children were there when the room came, so they lose none of it to a slightly late look.
        SELECT CASE WHEN NOT is_root AND owed > -%(late_seconds)s::float8 THEN owed ELSE greatest(owed, 0) END AS debt,
            -- Roots cannot queue, so while both roots and children want calls, each side leaves one for the other.
            CASE WHEN last_was_root = is_root AND wanted_until > atf_now() THEN owed + interval_seconds END AS reserved
    ) AS standing
), granted AS MATERIALIZED (
    SELECT greatest(0, least(wanted, (SELECT min(floor((1e-6 - room_in) / interval_seconds)) + 1 FROM allowances)))::int AS calls,
        wanted, is_root
    FROM asker, LATERAL (SELECT CASE WHEN is_root THEN 1 ELSE (SELECT count(*) FROM line) END AS wanted) AS asked
), spent AS (
    INSERT INTO runs_ratebucket (key, paid_off_at, last_was_root, wanted_until)
    SELECT key, atf_now() + make_interval(secs => debt + calls * interval_seconds), is_root,
        CASE WHEN last_was_root = is_root THEN wanted_until END
    FROM allowances, granted WHERE calls > 0
    ON CONFLICT (key) DO UPDATE
    SET paid_off_at = excluded.paid_off_at, last_was_root = excluded.last_was_root, wanted_until = excluded.wanted_until
), refused AS (
    -- Retry-After is rounded up to whole seconds, so the call is kept for longer than one.
    UPDATE runs_ratebucket AS bucket SET wanted_until = atf_now() + make_interval(secs => room_in + 2)
    FROM allowances, granted
    WHERE bucket.key = ANY (%(buckets)s::uuid[]) AND bucket.key = allowances.key
        AND calls = 0 AND wanted > 0 AND room_in > 0 AND bucket.last_was_root <> is_root
), released AS (
    UPDATE runs_queueentry SET hold = NULL, rated_caller = NULL, due_at = atf_now() + make_interval(secs => patience)
    WHERE step_id = ANY (ARRAY(SELECT step_id FROM line, granted WHERE place <= calls))
    RETURNING lane, slot
)
SELECT calls,
    ARRAY(SELECT room_in + calls * interval_seconds FROM allowances ORDER BY place) AS room_in,
    (SELECT coalesce(json_agg(json_build_array(lane, slot)), '[]') FROM released) AS ready
FROM granted;
