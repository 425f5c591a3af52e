"""Multi-spin coding: each bit of a word is another chain's spin, and one operation moves all."""
