"""The annealing loop, its schedules, strategies and engines. It knows no particular problem."""
