"""Action heads: the values of `policy.head`. A head turns embeddings into a distribution."""

HEADS = ("search", "pointer", "bernoulli")
