"""What the engine needs of PostgreSQL that a model cannot say."""

from django.db import migrations

FORWARD = """
-- All SQL takes the time from here, so that a test can move it.
CREATE FUNCTION atf_now() RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE RETURN statement_timestamp();

CREATE SEQUENCE runs_step_number OWNED BY runs_step.number;
CREATE SEQUENCE runs_event_position OWNED BY runs_event.position;
ALTER TABLE runs_event ALTER position SET DEFAULT nextval('runs_event_position');

-- Each step is updated soon after it is made. With room on its page, that update touches no index.
ALTER TABLE runs_step SET (fillfactor = 50);
ALTER TABLE nodes_worker SET (fillfactor = 50);

-- Ids are looked up one at a time, and nearly all match few rows. After one wide run, ANALYZE would conclude that any
-- parent has thousands of children, and the planner would scan for each instead of probing.
DO $$ DECLARE id record; BEGIN
    FOR id IN SELECT table_name, column_name FROM information_schema.columns
        WHERE table_schema = current_schema() AND starts_with(table_name, 'runs_') AND data_type = 'uuid'
    LOOP
        EXECUTE format('ALTER TABLE %I ALTER %I SET (n_distinct = -1)', id.table_name, id.column_name);
    END LOOP;
END $$;

-- Payloads of a few kilobytes are compressed inside the commit, where PostgreSQL's own method is slow.
DO $$ BEGIN
    ALTER TABLE runs_event ALTER body SET COMPRESSION lz4;
    ALTER TABLE runs_record ALTER body SET COMPRESSION lz4;
    ALTER TABLE runs_memory ALTER value SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN RAISE NOTICE 'This PostgreSQL was built without lz4.';
END $$;

-- Blobs arrive compressed.
ALTER TABLE runs_blob ALTER body SET STORAGE EXTERNAL;
""" + "".join(
    # Truncating takes a lock that would stall every commit, and these tables soon grow again.
    f"ALTER TABLE runs_{table} SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = off);"
    for table in ("queueentry", "lease", "turn", "closing", "opencall", "server", "pulse")
)


class Migration(migrations.Migration):
    dependencies = [("runs", "0001_initial"), ("nodes", "0001_initial")]
    operations = [
        migrations.RunSQL(
            [FORWARD], "DROP SEQUENCE runs_step_number, runs_event_position CASCADE; DROP FUNCTION atf_now;"
        )
    ]
