"""A table's features, as `ridgeless fit` makes them."""

import numpy as np
import pandas as pd

from ridgeless.cli.training import TargetOptions, read_training
from ridgeless.fitting.table import Survey, encode_table
from ridgeless.tables.reading import ReadOptions
from ridgeless.tables.roles import Roles
from ridgeless.tables.splits import folds_for


def read_file(path, target="y", **roles):
    return read_training(path, TargetOptions(target), Roles(**roles), ReadOptions())


def encode(training):
    table, y, roles = training.dataset.x_train, training.dataset.y_train, training.roles
    groups = roles.splitter and roles.groups_of(table, "the file")
    folds = folds_for(roles.splitter, y, y, groups, training.target.classifies)
    survey = Survey.of(table, y, np.ones(len(y)), training.target, roles, seeks_slips=False)
    return encode_table(table, survey, training.target.classifies, roles, folds, groups)


def as_frame(encoding, x):
    return pd.DataFrame(x, columns=encoding.feature_names)
