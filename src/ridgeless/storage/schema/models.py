"""What a file holds around the fitted function: the estimator, the inputs, the target and the validation."""

from ridgeless.engine.report import FitReport
from ridgeless.model.average import Average, Member, Mixture
from ridgeless.model.function import Function
from ridgeless.model.inputs import Inputs
from ridgeless.model.intervals import ErrorScale
from ridgeless.model.link import Link
from ridgeless.model.loss import Loss
from ridgeless.model.machine import Machine
from ridgeless.model.model import Compression, Decision, Likelihood, Model, Tuning, Validation
from ridgeless.model.score import Score
from ridgeless.model.spread import Spread
from ridgeless.model.target import Classes, Labels, Numbers, Target
from ridgeless.model.training_rows import TrainingRows
from ridgeless.model.transform import Transform
from ridgeless.model.whereabouts import Clock
from ridgeless.storage.saved import PipelineStep, Recipe, Saved
from ridgeless.storage.schema.fields import ANY_TYPE, FLAG, REAL, WHOLE, Fields, Shaped, places
from ridgeless.tables.columns import Column, Encoder
from ridgeless.tables.embedding import Embedding
from ridgeless.tables.encoders import Cycle, Missing, Number, OneHot, TargetMean
from ridgeless.tables.encoding import Encoding
from ridgeless.tables.reading import ReadOptions
from ridgeless.tables.schema import ColumnType
from ridgeless.tables.summaries import Summary
from ridgeless.tables.text import Text
from ridgeless.tables.words import Vocabulary

_TARGET = {"name": str | None, "gaps": tuple, "link": Link | None, "calibrated": FLAG, "loss": Loss}
_BOUNDS = Shaped("2 C", optional=True, finite=False)

MODELS: dict[str, tuple[type, Fields]] = {
    "saved": (Saved, {"model": Model, "estimator": Recipe, "pipeline": list[PipelineStep] | None, "last_name": str}),
    "recipe": (Recipe, {"kind": str, "parameters": dict}),
    "pipeline_step": (PipelineStep, {"name": str, "passes_through": FLAG, "features": Recipe | None}),
    "model": (
        Model,
        {
            "inputs": Inputs,
            "function": Function,
            "target": Target,
            "report": FitReport | None,
            "data": TrainingRows | None,
            "centre_distances": Shaped("sample", optional=True),
            "validation": Validation | None,
            "tuning": Tuning | None,
            "likelihood": Likelihood | None,
            "compression": Compression | None,
        },
    ),
    "inputs": (
        Inputs,
        {
            "width": WHOLE,
            "names": Shaped("d", ANY_TYPE, optional=True, finite=False),
            "steps": tuple,
            "reading": ReadOptions,
            "first_index": WHOLE,
        },
    ),
    "reading": (
        ReadOptions,
        dict.fromkeys(["decimal", "date_order", "encoding", "separator", "sheet"], str | None)
        | {"header_row": WHOLE | None, "missing": object},
    ),
    "encoding": (Encoding, {"columns": list[Column], "dropped": dict}),
    "column": (
        Column,
        {"name": str, "type": ColumnType, "encoders": list[Encoder], "decision": str, "rare": list[str]}
        | {"summary": Summary | None},
    ),
    "summary": (
        Summary,
        dict.fromkeys(["n_rows", "n_gaps", "n_odd", "n_rare"], WHOLE)
        | dict.fromkeys(["low", "high", "clustering"], REAL)
        | {"counts": list[int], "edges": list[float], "levels": list[str], "is_clock": FLAG},
    ),
    "embedding": (Embedding, {"name": str, "checksum": str, "width": WHOLE}),
    "column_type": (
        ColumnType,
        {
            "kind": str,
            "convention": str | None,
            "unit": str,
            "gaps": tuple,
            "zone": str | None,
            "first_year": WHOLE,
            "cased": FLAG,
            "vector_length": WHOLE,
        },
    ),
    "number": (Number, {"median": REAL, "knee": REAL | None, "mean": REAL, "scale": REAL}),
    "missing": (Missing, {}),
    "cycle": (Cycle, {"seconds": REAL}),
    "one_hot": (OneHot, {"levels": list[str], "spellings": list[str], "blanks": list[int]}),
    "target_mean": (TargetMean, {"levels": list[str], "means": list}),
    "text": (
        Text,
        {"vocabulary": Vocabulary, "weights": Shaped("t d"), "offsets": Shaped("d"), "components": WHOLE}
        | {"embedding": Embedding | None},
    ),
    "vocabulary": (Vocabulary, {"words": list[str], "pieces": list[str], "idf": Shaped("t"), "counts": places("t")}),
    "numbers": (Numbers, _TARGET | {"count": WHOLE | None, "unit": str, "bounds": _BOUNDS}),
    "loss": (Loss, {"name": str, "quantile": REAL}),
    "classes": (
        Classes,
        _TARGET | {"classes": Shaped("k", ANY_TYPE, finite=False), "spellings": list[str], "threshold": REAL | None},
    ),
    "labels": (Labels, _TARGET | {"count": WHOLE, "values": Shaped("2")}),
    "link": (Link, {"slopes": Shaped("3", optional=True), "averaged": FLAG}),
    "average": (Average, {"members": list[Member], "mixture": Mixture}),
    "member": (Member, {"name": str, "machine": Machine, "report": FitReport, "error_size": REAL}),
    "mixture": (Mixture, {"weights": Shaped("m"), "links": list[Link], "transform": Transform | None}),
    "transform": (Transform, {"name": str} | dict.fromkeys(["shift", "low", "high", "factor", "offset"], REAL)),
    "training_rows": (
        TrainingRows,
        {
            "targets": Shaped("n C"),
            "weights": Shaped("n"),
            "rows": places("n"),
            "positions": places("n"),
            "tested": Shaped("n", "b"),
            "trained": Shaped("n", "b", optional=True),
            "groups": places("n", optional=True),
            "file_rows": places("n", optional=True),
            "renumbered": FLAG,
        },
    ),
    "validation": (
        Validation,
        {
            "by": str,
            "scores": Shaped("n C", finite=False),
            "score": Score | None,
            "errors": Shaped("known C", optional=True),
            "weights": Shaped("known", optional=True),
            "error_scale": ErrorScale | None,
            "noise": REAL,
            "clock": Clock | None,
            "ahead": dict,
            "notes": list[str],
            "giveaway": str | None,
            "decision": Decision | None,
        },
    ),
    "decision": (Decision, {"rarer": WHOLE, "n_rows": WHOLE, "precision": REAL, "recall": REAL}),
    "score": (
        Score,
        dict.fromkeys(["skill", "error", "baseline_error", "standard_error"], REAL)
        | dict.fromkeys(["log_loss", "baseline_log_loss", "auc", "average_precision"], REAL)
        | {"n_rows": WHOLE, "n_units": WHOLE},
    ),
    "error_scale": (
        ErrorScale,
        {
            "features": places("d"),
            "feature_knots": Shaped("3 d"),
            "prediction_knots": Shaped("knots C"),
            "distance_knots": Shaped("knots"),
            "slopes": Shaped("terms C"),
            "units": Shaped("C"),
            "steepness": Shaped("C"),
            "ratios": Shaped("n C"),
            "weights": Shaped("n"),
            "quarters": places("n C"),
            "edges": Shaped("3 C"),
            "spread": Spread,
        },
    ),
    "spread": (Spread, dict.fromkeys(["least", "most", "power", "rate"], REAL)),
    "clock": (Clock, {"place": WHOLE, "end": REAL}),
}
