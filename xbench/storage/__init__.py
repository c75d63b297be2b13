"""Reading and writing reports and journals."""
