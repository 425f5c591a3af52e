"""QUBOs with one-hot and cardinality penalties, behind which single flips freeze."""
