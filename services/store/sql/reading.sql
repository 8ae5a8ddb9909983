-- What a reader that is limited to some datasets may see.

-- Whether a file holds records of these datasets, and nothing else.
CREATE OR REPLACE FUNCTION file_holds_only(p_file integer, p_datasets text[])
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT NOT EXISTS (SELECT FROM file_parts WHERE file = p_file) AND (
        SELECT bool_and(dataset = ANY (p_datasets)) FROM collections
        WHERE id IN (SELECT DISTINCT collection FROM records WHERE file = p_file)
    ) IS TRUE;
$$;
