"""Runs the final graph step by step."""
