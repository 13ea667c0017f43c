"""Filling in missing occupation codes from the skills of labelled postings."""

from metier.imputation.api import de_facto_crosswalk, impute, suggest_codes, validate

__all__ = ["de_facto_crosswalk", "impute", "suggest_codes", "validate"]
