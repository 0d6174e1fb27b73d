"""Recurrent networks and Fourier transforms."""
