import pytest

from ridgeless.fitting.average import evidence, members


@pytest.fixture(autouse=True, scope="package")
def small_batches():
    """Small data then takes the paths of large data: batches, neighbours and samples."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evidence, "BATCH", 128)
        patch.setattr(evidence, "STEPS", 30)
        patch.setattr(members, "SEARCH_ROWS", 100)
        patch.setattr(members, "SAMPLE_ROWS", 250)
        yield
