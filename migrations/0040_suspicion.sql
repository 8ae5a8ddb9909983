-- `suspicion` now weighs every lost attempt, so it is the only count; see `sql/rescue.sql`.
ALTER TABLE run_data DROP crashes CASCADE;

-- Set if `run_at` is the end of a delay, which moves with the clock, and not a time that was asked
-- for.
ALTER TABLE submissions ADD delay_seconds float8;
