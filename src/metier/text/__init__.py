"""Cleaning job text and encoding it."""
