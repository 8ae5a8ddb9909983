-- Keeps `followers`: which skills run `after` which.

-- Trigger on `skills`. A name is SKILL, CONNECTOR/SKILL or CONNECTOR@INSTANCE/SKILL.
CREATE OR REPLACE FUNCTION followers_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM followers WHERE (connector, skill) = (NEW.connector, NEW.id);
    INSERT INTO followers
    SELECT DISTINCT coalesce(part[1], NEW.connector), part[3], coalesce(part[2], '*'),
        NEW.connector, NEW.id
    FROM unnest(NEW.follows) name, regexp_match(name, '^(?:([^@/]+)(?:@([^/]+))?/)?(.+)$') part
    WHERE NEW.active;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER skills_follow
    AFTER INSERT OR UPDATE OF follows, active ON skills FOR EACH ROW
    EXECUTE FUNCTION followers_update();
