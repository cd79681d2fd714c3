"""The scalers and splitters that a file may hold."""

from collections.abc import Callable
from functools import cache
from typing import Any

from ridgeless.storage.schema.fields import ANY_TYPE, WHOLE, Fields, Shaped

_EACH_FEATURE = Shaped("d", optional=True, finite=False)
_SCALER = {"n_features_in_": WHOLE, "feature_names_in_": Shaped("d", ANY_TYPE, optional=True, finite=False)}
_COUNTING_SCALER = _SCALER | {"n_samples_seen_": Shaped("|d")}


@cache
def scalers() -> dict[str, tuple[type, Fields]]:
    """These are made from their constructors' parameters, and then get these attributes."""
    from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

    return {
        "standard_scaler": (
            StandardScaler,
            _COUNTING_SCALER | dict.fromkeys(["mean_", "scale_", "var_"], _EACH_FEATURE),
        ),
        "robust_scaler": (RobustScaler, _SCALER | dict.fromkeys(["center_", "scale_"], _EACH_FEATURE)),
        "min_max_scaler": (
            MinMaxScaler,
            _COUNTING_SCALER
            | dict.fromkeys(["min_", "scale_", "data_min_", "data_max_", "data_range_"], _EACH_FEATURE),
        ),
        "max_abs_scaler": (MaxAbsScaler, _COUNTING_SCALER | dict.fromkeys(["scale_", "max_abs_"], _EACH_FEATURE)),
        "normalizer": (Normalizer, _SCALER),
    }


@cache
def splitters() -> dict[str, Callable[..., Any]]:
    """These are made as the `SETTINGS` are. Only a file that holds one waits for scikit-learn to be imported."""
    from sklearn import model_selection

    from ridgeless.tables.splits import HonestSplit

    return {
        "honest_split": HonestSplit,
        "k_fold": model_selection.KFold,
        "stratified_k_fold": model_selection.StratifiedKFold,
        "group_k_fold": model_selection.GroupKFold,
        "stratified_group_k_fold": model_selection.StratifiedGroupKFold,
        "repeated_k_fold": model_selection.RepeatedKFold,
        "repeated_stratified_k_fold": model_selection.RepeatedStratifiedKFold,
        "shuffle_split": model_selection.ShuffleSplit,
        "stratified_shuffle_split": model_selection.StratifiedShuffleSplit,
        "group_shuffle_split": model_selection.GroupShuffleSplit,
        "time_series_split": model_selection.TimeSeriesSplit,
        "predefined_split": model_selection.PredefinedSplit,
        "leave_one_out": model_selection.LeaveOneOut,
        "leave_p_out": model_selection.LeavePOut,
        "leave_one_group_out": model_selection.LeaveOneGroupOut,
        "leave_p_groups_out": model_selection.LeavePGroupsOut,
    }
