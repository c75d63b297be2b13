"""Finding compilers, and building the demos, the launchers and users' sources into a cache."""
