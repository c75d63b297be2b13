"""The devices that backends run on: one file a kind."""
