-- A run's progress, which is its event number 0 and is overwritten as the run goes.
ALTER TABLE run_events DROP CONSTRAINT run_events_kind_check,
    ADD CHECK (kind IN ('text', 'tool', 'request', 'log', 'progress')) NOT VALID;

-- For a run that is parked at a step that runs a skill: the run that it waits for.
ALTER TABLE run_data ADD awaited_run bigint;

-- `skills.follows` of the active skills, by the skill that is followed. See `sql/followers.sql`.
CREATE TABLE followers (
    leader_connector text NOT NULL,
    leader_skill text NOT NULL,
    -- '*' stands for every instance.
    leader_instance text NOT NULL,
    connector text NOT NULL,
    skill text NOT NULL,
    PRIMARY KEY (leader_connector, leader_skill, leader_instance, connector, skill),
    FOREIGN KEY (connector, skill) REFERENCES skills ON DELETE CASCADE
);
CREATE INDEX followers_of_skill ON followers (connector, skill);
INSERT INTO followers SELECT DISTINCT connector, unnest(follows), '*', connector, id FROM skills
WHERE active;
