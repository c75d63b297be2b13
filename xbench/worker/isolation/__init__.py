"""A process for each row of a user's code, so that no row can change another."""
