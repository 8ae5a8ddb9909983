-- A run's progress, which is its event number 0 and is overwritten as the run goes.
ALTER TABLE run_events DROP CONSTRAINT run_events_kind_check,
    ADD CHECK (kind IN ('text', 'tool', 'request', 'log', 'progress')) NOT VALID;
