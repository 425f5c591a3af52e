"""What the commands tsp, maxcut, qubo and qap share: their options, their run and their report."""
