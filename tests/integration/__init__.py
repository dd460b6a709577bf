"""Whole commands, in this process and on a folder."""
