"""Choose the solver, storage and precision, as a pure function of the problem's shape and the machine."""
