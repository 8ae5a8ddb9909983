-- A confirmed removal may reorder records in a way that neither the change log nor their positions
-- show, so the query cache watches this count.
ALTER TABLE collections ADD COLUMN confirmed_removals integer NOT NULL DEFAULT 0;
