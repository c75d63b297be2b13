"""The messages between the runner and a worker. None of them is saved."""
