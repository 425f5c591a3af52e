"""The fused engine: the Metropolis loop and a problem's move rules, compiled as one kernel."""
