"""Several outcomes of a run: what is wanted of them, their models, and the choice they lead to."""
