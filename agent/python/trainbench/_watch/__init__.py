"""Sees what a running script does, and cuts that into steps."""
