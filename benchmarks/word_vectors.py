# /// script
# requires-python = ">=3.11,<3.14"  # gensim 4.4 has no wheel for 3.14, and its source does not build there.
# dependencies = ["gensim>=4.4"]
# ///
"""Train fastText vectors for align.py, which runs this as: uv run word_vectors.py OUT.vec < WORDS"""

import sys

from gensim.models import FastText

sentences = [line.decode().split() for line in sys.stdin.buffer]
model = FastText(sentences, vector_size=100, sg=1, epochs=5, min_count=1, bucket=200_000, workers=1)
model.wv.save_word2vec_format(sys.argv[1])
