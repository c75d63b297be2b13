"""`--explain`: what one call does, and what that says about its time."""
