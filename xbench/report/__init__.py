"""Tables, exports and comparisons: pure functions of a Report."""
