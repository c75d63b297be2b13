"""Tables, exports and comparisons of a Report. Reading and writing reports is in `storage/`."""
