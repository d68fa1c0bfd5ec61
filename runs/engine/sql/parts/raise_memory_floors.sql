-- raise_memory_floors.sql: notes, for each scope, the highest version among the items of memory in `removed`.
INSERT INTO runs_memoryfloor AS floor (scope, version)
SELECT scope, max(version) FROM removed GROUP BY scope
ON CONFLICT (scope) DO UPDATE SET version = excluded.version WHERE floor.version < excluded.version
