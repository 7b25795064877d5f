ALTER TABLE stored_cases ADD COLUMN accumulate INTEGER
  GENERATED ALWAYS AS (coalesce(spec ->> '$.model.accumulate', 1));
ALTER TABLE stored_cases ADD COLUMN recompute INTEGER
  GENERATED ALWAYS AS (coalesce(spec ->> '$.model.recompute', 0));
