import numpy as np
import pandas as pd

from ridgeless import TableFeatures


def test_places_and_blocks_agree_with_the_names():
    random = np.random.default_rng(0)
    table = pd.DataFrame({f"{family}{place}": random.normal(size=30) for place in range(65) for family in ("a", "")})
    table.insert(3, "town", ["cork", "york"] * 15)
    features = TableFeatures().fit(table)
    names = features.get_feature_names_out()
    assert names[features.encoding_.places["town"]].tolist() == ["town=cork", "town=york"]
    expected = [[f"{family}{place}" for place in range(65)] for family in ("a", "")]
    assert [names[block].tolist() for block in features.encoding_.blocks] == expected
