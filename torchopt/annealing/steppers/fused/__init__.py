"""The fused engine: the Metropolis loop and a problem's moves, compiled as one kernel."""
