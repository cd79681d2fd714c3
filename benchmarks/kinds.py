"""Generated kinds of data whose truth is known. Each gives n training rows, and fresh ones."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

FRESH = 1500


@dataclass
class Data:
    """Both tables have the target `y`. The roles name a group or a time."""

    train: pd.DataFrame
    fresh: pd.DataFrame
    roles: dict = field(default_factory=dict)


def alike(draw, n):
    return Data(draw(n), draw(FRESH))


def measurements(rng, n):
    """Return four columns, and a smooth function of three of them with a deviation of about 1."""
    table = pd.DataFrame(rng.uniform(-1, 1, (n, 4)), columns=list("abcd"))
    return table, np.sin(3 * table.a) + table.b * table.c + table.c


def clean(rng, n):
    def draw(count):
        table, signal = measurements(rng, count)
        return table.assign(y=signal + rng.normal(0, 0.3, count))

    return alike(draw, n)


def categories(rng, n):
    means = rng.normal(size=12)

    def draw(count):
        level = rng.integers(12, size=count)
        return pd.DataFrame({"level": [f"level {one}" for one in level], "y": rng.normal(means[level], 0.2)})

    return alike(draw, n)


def replicates(rng, n):
    """Six doses of two drugs."""

    def draw(count):
        dose = 2.0 ** (np.arange(count) % 6)
        is_new = np.arange(count) // 6 % 2
        response = (1 + is_new) * dose / (dose + 4) + rng.normal(0, 0.1, count)
        return pd.DataFrame({"dose": dose, "drug": np.where(is_new, "new", "old"), "y": response})

    return alike(draw, n)


def copies(rng, n):
    """Each row is written twice, under two numbers, and there are more shops than get a feature each."""
    means = rng.normal(0, 0.5, 100)

    def draw(count):
        table, signal = measurements(rng, count)
        shop = rng.integers(100, size=count)
        return table.assign(shop=[f"shop {one}" for one in shop], y=rng.normal(signal + means[shop], 0.5))

    twice = pd.concat([draw(n // 2)] * 2, ignore_index=True)
    return Data(twice.assign(id=rng.permutation(len(twice))), draw(FRESH).assign(id=0))


def relatives(rng, n):
    """Each house is listed three times, in another month and at a price within 2%."""

    def draw(count):
        table, signal = measurements(rng, count)
        return table.round(3).assign(y=10 + rng.normal(signal, 0.6))

    def listed(houses):
        count = len(houses)
        return houses.assign(month=rng.integers(1, 13, count), y=houses.y * rng.uniform(0.98, 1.02, count))

    return Data(listed(pd.concat([draw(n // 3)] * 3, ignore_index=True)), listed(draw(FRESH)))


def groups(rng, n):
    """Each patient has an offset of their own, and four visits."""

    def draw(count):
        patient = np.arange(count) // 4
        table, signal = measurements(rng, patient[-1] + 1)
        signal += rng.normal(0, 0.5, len(table))
        visits = table.iloc[patient].assign(patient=patient, dose=rng.uniform(size=count))
        return visits.assign(y=rng.normal(signal[patient] + visits.dose, 0.2)).reset_index(drop=True)

    return Data(draw(n), draw(FRESH), {"group": "patient"})


def trend(rng, n):
    """Daily sales rise, with a yearly and a weekly season. The fresh rows are the next half year."""
    day = np.arange(max(n, 1095) + 180)
    seasons = 20 * np.sin(2 * np.pi * day / 365.25) + 8 * (day % 7 > 4)
    table = pd.DataFrame({"date": pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")})
    table["y"] = rng.normal(100 + 0.1 * day + seasons, 10)
    return Data(table[:-180], table[-180:], {"time": "date"})


def gaps(rng, n):
    """A rough map has nine holes, and the fresh rows lie in them."""
    waves = rng.normal(size=(2, 1000)) * 4 / np.abs(rng.normal(size=1000))  # These make Laplace's covariance.
    phases = rng.uniform(0, 2 * np.pi, 1000)
    places = rng.uniform(size=(4 * max(n, FRESH), 2))
    in_hole = np.hypot(*(places % (1 / 3) - 1 / 6).T) < 0.11
    heights = np.cos(places @ waves + phases).sum(axis=1) / np.sqrt(500) + rng.normal(0, 0.05, len(places))
    table = pd.DataFrame(places, columns=["east", "north"]).assign(y=heights)
    return Data(table[~in_hole][:n], table[in_hole][:FRESH])


def empty_cells(rng, n):
    def draw(count):
        table, signal = measurements(rng, count)
        return table.mask(rng.random(table.shape) < 0.15).assign(y=signal + rng.normal(0, 0.3, count))

    return alike(draw, n)


def slips(rng, n):
    """Prices are skewed, and three were typed 100 times too large."""

    def draw(count):
        table, signal = measurements(rng, count)
        return table.assign(y=200_000 * np.exp(rng.normal(signal / 2, 0.25)))

    data = alike(draw, n)
    data.train.loc[rng.choice(n, 3, replace=False), "y"] *= 100
    return data


def counts(rng, n):
    def draw(count):
        table, signal = measurements(rng, count)
        return table.assign(y=rng.poisson(np.exp(signal)).astype(float))

    return alike(draw, n)


def rare_class(rng, n):
    """About one row in 25 is positive. There are three times the rows, so that some dozens are."""

    def draw(count):
        table, signal = measurements(rng, count)
        return table.assign(y=rng.random(count) < 1 / (1 + np.exp(4 - 1.5 * signal)))

    return Data(draw(3 * n), draw(3 * FRESH))


KINDS = {
    kind.__name__.replace("_", " "): kind
    for kind in (
        clean,
        categories,
        replicates,
        copies,
        relatives,
        groups,
        trend,
        gaps,
        empty_cells,
        slips,
        counts,
        rare_class,
    )
}
