"""From the client's batches to each partition's backlog, within the budget."""
