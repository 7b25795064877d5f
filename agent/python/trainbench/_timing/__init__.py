"""When warm-up ends and how long to measure, for scripts and for the Python engines."""
