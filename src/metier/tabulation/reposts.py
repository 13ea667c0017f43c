"""Detection of reposts: rows that agree in the columns that identify a posting."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from metier.tabulation.rows import RowReader

_NO_PERIOD = np.iinfo(np.int32).max


def mask_first_postings(reader: RowReader, key_names: Sequence[str]) -> np.ndarray:
    """Return a boolean for each data row, which is false for a repost.

    Rows are compared by a 64-bit hash of their key, without case and spacing. A row whose key is entirely
    empty is never a repost. Of equal rows, the first in the earliest period of the first date column is kept.

    Args:
        reader: The table.
        key_names: The columns that together identify a posting.
    """
    columns = [reader.find_column(name, "`repost_key`") for name in key_names]
    date_key = next((grouping.key for grouping in reader.groupings if grouping.period), None)
    hash_parts, period_parts, empty_parts = [], [], []
    for batch in reader.iter_batches():
        keys = pl.DataFrame(
            _normalize_texts(reader.table.value_labels.decode_labels(batch.rows[column])).alias(str(index))
            for index, column in enumerate(columns)
        )
        hash_parts.append(keys.hash_rows().to_numpy())
        empty_parts.append(keys.select(pl.all_horizontal(pl.all() == "")).to_series().to_numpy())
        if date_key:
            periods = pl.DataFrame(reader.extract_groups(batch))[date_key]
            ordinals = periods.str.replace("-Q?", "").cast(pl.Int32)
            period_parts.append(ordinals.fill_null(_NO_PERIOD).to_numpy())
    hashes = np.concatenate(hash_parts)
    hash_parts.clear()
    order = np.lexsort([np.concatenate(period_parts), hashes] if date_key else [hashes])
    hashes = hashes[order]
    is_first = np.ones(len(hashes), bool)
    is_first[order[1:]] = hashes[1:] != hashes[:-1]
    return is_first | np.concatenate(empty_parts)


def _normalize_texts(texts: pl.Series) -> pl.Series:
    # Punctuation is kept, because it distinguishes "C++ developer" from "C# developer".
    return texts.fill_null("").str.to_lowercase().str.replace_all(r"\s+", "")
