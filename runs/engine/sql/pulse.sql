-- pulse.sql: writes this server's heartbeat, and reads what would otherwise reach it only as a hint.
WITH RECURSIVE present AS (
    SELECT * FROM runs_server WHERE beat_at > atf_now() - make_interval(secs => %(gap_seconds)s::float8)
), beat AS (
    INSERT INTO runs_server (id, beat_at, unbroken_since)
    SELECT %(server_id)s::uuid, atf_now(), coalesce((SELECT min(unbroken_since) FROM present), atf_now())
    WHERE %(is_serving)s::bool
    ON CONFLICT (id) DO UPDATE SET beat_at = excluded.beat_at, unbroken_since = excluded.unbroken_since
), queued AS (
    (SELECT lane, target FROM runs_queueentry WHERE hold IS NULL AND NOT is_behind ORDER BY lane, target LIMIT 1)
    UNION ALL
    SELECT following.* FROM queued, LATERAL (
        SELECT lane, target FROM runs_queueentry
        WHERE hold IS NULL AND NOT is_behind AND (lane, target) > (queued.lane, queued.target)
        ORDER BY lane, target LIMIT 1
    ) AS following
)
SELECT
    EXISTS (SELECT FROM present WHERE id <> %(server_id)s::uuid) AS has_peers,
    ARRAY(SELECT DISTINCT lane FROM queued WHERE NOT target
        \ir parts/is_paused.sql
    ) AS lanes,
    (SELECT min(rated_caller) IS NOT NULL FROM runs_queueentry WHERE hold = 'rate') AS has_rated,
    ARRAY(SELECT id::text FROM nodes_worker WHERE expires_at > atf_now()) AS live_workers,
    (SELECT coalesce(json_object_agg(topic, number), '{}') FROM policies_revision) AS revisions,
    (SELECT extract(epoch FROM min(due_at) - atf_now())::float8 FROM runs_queueentry) AS due_in;
