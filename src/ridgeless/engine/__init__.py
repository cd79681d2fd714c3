"""Plans, solvers, operators and compiled loops: from a kernel and rows to coefficients."""
