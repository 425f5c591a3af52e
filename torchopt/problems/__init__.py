"""One module or folder a problem: its data, exact energy, starts and move rules."""
