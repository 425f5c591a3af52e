"""One-hot and cardinality penalties freeze single flips, so these moves exchange bits instead."""
