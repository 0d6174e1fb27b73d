"""Attention, in each of the forms that models spell it."""
