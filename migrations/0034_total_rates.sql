-- A connector's `budget.total_rate`, which all of its instances share.
ALTER TABLE connectors ADD total_rate_count integer, ADD total_rate_period interval;
