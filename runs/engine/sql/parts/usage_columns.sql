-- In the order of `ModelUsage`.
count(*) AS calls, coalesce(sum(input_tokens), 0) AS input_tokens, coalesce(sum(output_tokens), 0) AS output_tokens,
CASE WHEN count(cost) = count(*) THEN sum(cost) END AS cost,
count(*) FILTER (WHERE input_tokens IS NULL OR output_tokens IS NULL) AS unmetered_calls
