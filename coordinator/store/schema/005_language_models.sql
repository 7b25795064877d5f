ALTER TABLE stored_cases ADD COLUMN accumulate INTEGER
  GENERATED ALWAYS AS (coalesce(spec ->> '$.model.accumulate', 1));
ALTER TABLE stored_cases ADD COLUMN recompute INTEGER
  GENERATED ALWAYS AS (coalesce(spec ->> '$.model.recompute', 0));
ALTER TABLE stored_cases ADD COLUMN shard TEXT
  GENERATED ALWAYS AS (coalesce(spec ->> '$.model.shard', 'none'));
ALTER TABLE stored_cases ADD COLUMN tensor_parallel INTEGER
  GENERATED ALWAYS AS (coalesce(spec ->> '$.model.tensor_parallel', 1));

-- The peak is that of all ranks. Where there is none, peak_source says why.
ALTER TABLE stored_runs ADD COLUMN unmasked_flops_per_sample INTEGER;
ALTER TABLE stored_runs ADD COLUMN peak_flops_per_s REAL;
ALTER TABLE stored_runs ADD COLUMN peak_source TEXT;

-- These are renewed with a case's interval, as means of its steady runs.
ALTER TABLE stored_cases ADD COLUMN mean_flops_per_sample REAL;
ALTER TABLE stored_cases ADD COLUMN mean_unmasked_flops_per_sample REAL;
ALTER TABLE stored_cases ADD COLUMN peak_flops_per_s REAL;
ALTER TABLE stored_cases ADD COLUMN peak_source TEXT;
