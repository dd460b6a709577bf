"""From a result to a study's question: counts, comparisons, sums and clusters."""
