-- count_model_calls.sql: keeps the usage of the model calls whose events this commit has written, and charges budgets.
WITH asked AS (
    SELECT unnest(%(n)s::int[]) AS n,
        unnest(%(id)s::uuid[]) AS id,
        unnest(%(root_id)s::uuid[]) AS root_id,
        unnest(%(node)s::text[]) AS node,
        unnest(%(model)s::text[]) AS model,
        unnest(%(input_tokens)s::int[]) AS input_tokens,
        unnest(%(output_tokens)s::int[]) AS output_tokens,
        unnest(%(cost)s::float8[]) AS cost,
        unnest(%(cut_off)s::bool[]) AS cut_off,
        unnest(%(budgets)s::text[])::uuid[] AS budgets
), fresh AS MATERIALIZED (
    SELECT asked.*, event.step_id, event.attempt
    FROM asked, LATERAL (SELECT step_id, attempt FROM runs_event WHERE key = asked.id OFFSET 0) AS event
    WHERE (SELECT true FROM runs_modelcall WHERE id = asked.id) IS NULL
), kept AS (
    INSERT INTO runs_modelcall (id, step_id, root_id, attempt, at, node, model, input_tokens, output_tokens, cost)
    SELECT id, step_id, root_id, attempt, atf_now(), node, model, input_tokens, output_tokens, cost FROM fresh
), closed AS (
    DELETE FROM runs_opencall WHERE id = ANY (ARRAY(SELECT id FROM fresh))
), charges AS (
    SELECT budget_id, sum(coalesce(input_tokens, 0)::bigint + coalesce(output_tokens, 0)) AS tokens,
        CASE WHEN bool_and(cost IS NOT NULL OR cut_off) THEN coalesce(sum(cost), 0) END AS cost
    FROM fresh, unnest(budgets) AS budget_id
    GROUP BY budget_id
)
UPDATE runs_budget AS budget SET tokens = budget.tokens + charges.tokens, cost = budget.cost + charges.cost
FROM charges
WHERE step_id = ANY (ARRAY(SELECT budget_id FROM charges)) AND step_id = charges.budget_id;
