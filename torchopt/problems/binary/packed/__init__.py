"""In multi-spin coding each bit of a word is another chain's spin, so one operation moves all."""
