-- Ends a statement by dropping the blobs that the rows of `erased` referred to.
DELETE FROM runs_blob
WHERE id = ANY (ARRAY(SELECT encode(substr(body, 2), 'escape')::uuid FROM erased WHERE get_byte(body, 0) = 0));
