"""Starts a user's script as the program that it is, and finds its largest batch."""
