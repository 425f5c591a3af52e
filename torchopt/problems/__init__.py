"""Each problem has a folder, with its data, its exact value, its starts and its moves."""
