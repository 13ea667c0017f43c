"""From scores to answers: hierarchy probabilities, confidence, statuses and embeddings."""
