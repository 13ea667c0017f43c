"""Proposal of links between two taxonomies, feedback from reviewers' verdicts, and evaluation."""
