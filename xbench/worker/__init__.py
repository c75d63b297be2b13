"""The process that touches a device. It runs one Plan, a case at a time."""
