ALTER TABLE stored_runs ADD COLUMN tokens INTEGER;
ALTER TABLE stored_runs ADD COLUMN modules_hash TEXT;

-- A case's work_hash is what its agents prepared. The first rank that starts sets these two, since
-- only then is it known which modules a script imports.
ALTER TABLE stored_cases ADD COLUMN modules_hash TEXT;
ALTER TABLE stored_cases ADD COLUMN started_work_hash TEXT;
CREATE INDEX cases_with_modules ON stored_cases (campaign_id, work_hash)
WHERE modules_hash IS NOT NULL;

-- These are renewed with a case's interval. `succeeded` includes the unsteady runs.
ALTER TABLE stored_cases ADD COLUMN unsteady_runs INTEGER NOT NULL DEFAULT 0;
ALTER TABLE stored_cases ADD COLUMN sequence_length REAL;
