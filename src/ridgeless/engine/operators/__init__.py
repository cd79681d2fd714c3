"""K as a linear operator. Solvers never learn how much of it is stored."""
