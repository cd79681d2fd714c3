"""A kernel's parameters, learned by marginal likelihood. The matrix, the likelihoods and the optimisers are apart."""
