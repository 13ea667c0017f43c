"""Taxonomies of occupations. Readers produce a `TaxonomyTree`, and `Taxonomy` adds loading and installing."""
