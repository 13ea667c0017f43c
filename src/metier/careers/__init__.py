"""Careers: matching people to occupations, moves between occupations, and the evaluation of both."""
