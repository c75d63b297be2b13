"""The data that flows through xbench. Imports nothing else of ours, and never torch."""
