-- The one view that reads Errand's tables. It calls no function of Errand's, since an upgrade drops
-- those. People's own views rest on its columns, so a release may add some at the end, and no more.
CREATE OR REPLACE VIEW errand_data.all_records AS
SELECT c.connector, c.dataset, c.instance, c.partition, r.key, f.path AS file, r.position,
    -- One value that jsonb cannot hold would fail every query of the view.
    CASE WHEN r.body !~ $$\\u(0000|[dD])|[0-9][eE][-+]?[0-9]{4,}\s*([],}]|$)$$
        AND (octet_length(r.body) < 15000
            OR strpos(translate(r.body, '123456789', '000000000'), repeat('0', 15000)) = 0)
    THEN r.body
    -- Steps over the strings, and puts marks around each huge number, which then become quotes.
    ELSE replace(replace(regexp_replace(
        -- NUL and half a surrogate pair become U+FFFD, once no backslash is escaped by another.
        regexp_replace(replace(r.body, $$\\$$, $$\u005c$$),
            $$\\u0000|\\u[dD][89abAB]..(?!\\u[dD][c-fC-F])$$
                || $$|(?<!\\u[dD][89abAB]..)\\u[dD][c-fC-F]..$$,
            '�', 'g'),
        $$("(?:[^"\\]|\\.)*")|(-?[0-9.]+[eE][-+]?[0-9]{4,}|-?[0-9.]{250}[-+0-9.eE]*)$$,
        $$\1$$ || chr(1) || $$\2$$ || chr(1), 'g'), chr(1) || chr(1), ''), chr(1), '"')
    END::jsonb AS record,
    r.body AS record_text
FROM errand.collections c
JOIN errand.records r ON r.collection = c.id
JOIN errand.files f ON f.id = r.file
