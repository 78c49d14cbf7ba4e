"""Each layout turns a `Table` into `Votes`. A new one gets a module here, and a branch in `tables.table_votes`."""
