"""Crosswalks: their file formats, and the conversion of codes from one taxonomy to another."""
