"""Users' functions, source files, programs and plugins."""
