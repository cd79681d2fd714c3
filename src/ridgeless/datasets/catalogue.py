from ridgeless.datasets import images
from ridgeless.io.dataset import Dataset

LOADERS = {"digits": images.digits, "mnist": images.mnist}


def load(name: str) -> Dataset:
    """Load "digits" or "mnist", with pixels in [0, 1].

    Files are looked for under $RIDGELESS_DATA, then in the user's cache, and only then downloaded.
    """
    if name not in LOADERS:
        raise ValueError(f"There is no data set {name!r}. Choose from {', '.join(LOADERS)}.")
    return LOADERS[name]()
