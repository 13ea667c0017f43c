"""Numerical routines that several features share. They take and return plain arrays."""
