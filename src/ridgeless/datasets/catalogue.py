from collections.abc import Callable

from ridgeless.datasets import images, speech, synthetic, text
from ridgeless.errors import InputError
from ridgeless.files.dataset import Dataset

# Each loader's argument says whether it may download.
LOADERS: dict[str, Callable[[bool], Dataset]] = {
    "digits": lambda _: images.digits(),
    "mnist": images.mnist,
    "cifar10": images.cifar10,
    "svhn": images.svhn,
    "timit": lambda _: speech.timit(),
    "hint-s": lambda _: speech.hint_s_stand_in(),
    "20news": text.newsgroups,
    "synthetic1": lambda _: synthetic.two_gaussians("synthetic1", separation=10),
    "synthetic2": lambda _: synthetic.two_gaussians("synthetic2", separation=2),
}


def load(name: str, *, download: bool = True) -> Dataset:
    """Load one of the paper's data sets from $RIDGELESS_DATA, from the user's cache, or by download.

    Parameters
    ----------
    name : {"digits", "mnist", "cifar10", "svhn", "timit", "hint-s", "20news", "synthetic1", "synthetic2"}
    download : bool
        Whether missing files may be downloaded.

    Returns
    -------
    Dataset
        `x_train` has shape (n_rows, n_features), and `y_train` (n_rows,), or (n_rows, 64) for "hint-s".
    """
    if name not in LOADERS:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(LOADERS)}.")
    return LOADERS[name](download)
