"""Training: a classifier from labelled rows, or a static model distilled from the matcher."""
