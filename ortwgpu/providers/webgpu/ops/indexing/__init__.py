"""Operators that move elements, or make them from their positions."""
