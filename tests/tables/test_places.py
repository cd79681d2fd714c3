import numpy as np
import pandas as pd

from ridgeless.tables.features import TableFeatures, blocks_of, places_of


def test_places_and_blocks_agree_with_the_names():
    random = np.random.default_rng(0)
    table = pd.DataFrame({f"{family}{place}": random.normal(size=30) for place in range(65) for family in ("a", "")})
    table.insert(3, "town", ["cork", "york"] * 15)
    features = TableFeatures().fit(table)
    names = features.get_feature_names_out()
    assert names[places_of(features)["town"]].tolist() == ["town=cork", "town=york"]
    expected = [[f"{family}{place}" for place in range(65)] for family in ("a", "")]
    assert [names[block].tolist() for block in blocks_of(features)] == expected
