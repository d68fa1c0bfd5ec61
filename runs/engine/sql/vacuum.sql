-- vacuum.sql: clears dead rows from the small tables that every step passes through.
-- Autovacuum comes once a minute, and by then each claim would be stepping over a minute's worth.
VACUUM (SKIP_LOCKED, TRUNCATE false, INDEX_CLEANUP on, PROCESS_TOAST false) runs_queueentry, runs_lease, runs_turn, runs_closing, runs_opencall,
    runs_listener;
