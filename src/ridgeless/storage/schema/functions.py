"""The fitted functions that a file may hold, and what their fits report."""

from ridgeless import kernels
from ridgeless.engine.report import FitReport, Plan, Status
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.banded import Banded
from ridgeless.model.blend import Blend, Cells
from ridgeless.model.expansion import Expansion
from ridgeless.model.machine import Machine
from ridgeless.model.model import Compression, Likelihood, Model, Tuning
from ridgeless.model.pairwise import Pairwise, PairwiseKernel
from ridgeless.model.partition import Partition
from ridgeless.model.posterior import Posterior
from ridgeless.model.vecchia.function import Vecchia
from ridgeless.storage.schema.fields import FLAG, REAL, WHOLE, Fields, Shaped, places

FUNCTIONS: dict[str, tuple[type, Fields]] = {
    "machine": (Machine, {"expansion": Expansion, "posterior": Posterior, "vecchia": Vecchia | None}),
    "vecchia": (
        Vecchia,
        {
            "kernel": ScaledKernel,
            "n_neighbours": WHOLE,
            "x": Shaped("n F"),
            "targets": Shaped("n C"),
            "offsets": Shaped("C"),
            "inverse_weights": Shaped("n", finite=False),
            "amplitudes": Shaped("C"),
            "ridges": Shaped("C"),
            "fit_intercept": FLAG,
            "linear": FLAG | tuple,
            "centres": Shaped("centres F"),
            "origin": Shaped("sloped"),
            "mixing": Shaped("columns terms"),
            "weights": Shaped("features C"),
            "roots": Shaped("ridges features features"),
        },
    ),
    "banded": (Banded, {"unweighted": Machine, "term_weights": Shaped("terms C")}),
    "expansion": (
        Expansion,
        {
            "kernel": ScaledKernel,
            "centres": Shaped("n F"),
            "coef": Shaped("n C"),
            "intercept": Shaped("C"),
            "dtype": str,
            "slopes": Shaped("F C", optional=True),
        },
    ),
    "scaled_kernel": (
        ScaledKernel,
        {"formula": kernels.Kernel, "bandwidth": REAL, "root": Shaped("F|F F", optional=True)},
    ),
    "posterior": (
        Posterior,
        {
            "amplitudes": Shaped("C", finite=False),
            "ridges": Shaped("C"),
            "inverse_weights": Shaped("n", finite=False),
            "fit_intercept": FLAG,
            "linear": FLAG | tuple,
        },
    ),
    "blend": (
        Blend,
        {
            "x": Shaped("n F"),
            "weights": Shaped("n"),
            "origin": Shaped("F"),
            "scales": Shaped("F"),
            "partition": Partition,
            "cells": Cells,
            "far": Model,
        },
    ),
    "partition": (
        Partition,
        {
            "children": places("nodes"),
            "columns": places("nodes"),
            "thresholds": Shaped("nodes"),
            "reaches": Shaped("cells"),
        },
    ),
    "cells": (
        Cells,
        {
            "members": places("cells size"),
            "kernels": list[ScaledKernel],
            "kernel_places": places("cells"),
            "coef": Shaped("cells size C"),
            "intercepts": Shaped("cells C"),
            "slopes": Shaped("cells F C", optional=True),
            "amplitudes": Shaped("cells C", finite=False),
            "ridges": Shaped("cells C"),
            "radii": Shaped("cells"),
            "fit_intercept": FLAG,
        },
    ),
    "pairwise": (
        Pairwise,
        {"kernel": PairwiseKernel, "centres": Shaped("n F"), "coef": Shaped("n C"), "ridges": Shaped("C")},
    ),
    "pairwise_kernel": (
        PairwiseKernel,
        {"metric": str, "gamma": REAL | None, "degree": REAL, "coef0": REAL, "parameters": dict | None},
    ),
    "report": (
        FitReport,
        {"status": Status, "plan": Plan, "passes": WHOLE, "merged_rows": WHOLE, "exact": FLAG}
        | dict.fromkeys(["residual", "jitter", "rkhs_norm"], REAL),
    ),
    "plan": (
        Plan,
        dict.fromkeys(["solver", "storage", "dtype", "device", "reason"], str) | {"memory": WHOLE, "seconds": REAL},
    ),
    "tuning": (
        Tuning,
        {
            "ridge": Shaped("|C"),
            "results": dict,
            "metric": Shaped("F|F F", optional=True),
            "importances": Shaped("F", optional=True, finite=False),
            "compared": dict | None,
        },
    ),
    "likelihood": (Likelihood, {"log_marginal": REAL, "is_exact": FLAG, "learned_by": str}),
    "compression": (
        Compression,
        dict.fromkeys(["n_before", "n_centers", "n_kept_rows", "n_lone_centers", "n_checked"], WHOLE)
        | {"rms_change": REAL, "max_change": REAL, "changed_labels": REAL | None},
    ),
}
