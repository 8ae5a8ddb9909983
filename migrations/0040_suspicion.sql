-- `suspicion` now weighs every lost attempt, so it is the only count; see `sql/rescue.sql`.
ALTER TABLE run_data DROP crashes CASCADE;
