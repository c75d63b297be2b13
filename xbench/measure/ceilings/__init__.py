"""What a device can do at best, timed beside the backends."""
