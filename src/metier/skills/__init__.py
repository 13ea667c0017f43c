"""Extraction of a taxonomy's skills from postings, résumés and lists."""
