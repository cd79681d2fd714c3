"""From a command's DATA argument to a file or a data set."""

from pathlib import Path

from ridgeless.errors import InputError
from ridgeless.files.arrays import read_features, read_targets
from ridgeless.files.dataset import Dataset
from ridgeless.files.npz import read_npz
from ridgeless.files.source import Source


def locate(data: str) -> Source | Dataset:
    """A file outranks a data set of the same name, but a folder does not."""
    if data == "-" or Path(data).is_file():
        return Source(data)

    from ridgeless.datasets.catalogue import LOADERS, load

    if data.lower() in LOADERS:
        return load(data.lower())
    if not Path(data).exists():
        raise InputError(f"{data!r} is neither a file nor a data set. Check the path, or give {', '.join(LOADERS)}.")
    return Source(data)


def open_data(data: str | Source | Dataset, target: str | None = None) -> Dataset:
    """Read a data set, an .npz file, or an .npy file whose targets are in the file `target`."""
    source = locate(data) if isinstance(data, str) else data
    if isinstance(source, Source) and source.format == "npy":
        if target is None:
            raise InputError(f"{source.name} holds rows alone. Name the .npy file of their targets with --target.")
        x = read_features(source)
        y = read_targets(Source(target))
        if len(x) != len(y):
            raise InputError(f"{source.name} has {len(x):,} rows but {target} has {len(y):,}. They must match.")
        return Dataset(source.name, x, y)

    refuse_for_arrays(source.name, target=target)
    dataset = read_npz(source) if isinstance(source, Source) else source
    for name, train, test in (("x", dataset.x_train, dataset.x_test), ("y", dataset.y_train, dataset.y_test)):
        if test is None:
            continue
        only_one_is_text = (train.dtype.kind == "U") != (test.dtype.kind == "U")
        if only_one_is_text or train.shape[1:] != test.shape[1:]:
            raise InputError(
                f"{source.name}: the test {name} is {test.dtype} {test.shape}, but the training {name} "
                f"is {train.dtype} {train.shape}. Give both the same columns."
            )
    return dataset


def refuse_for_arrays(name: str, **options: object) -> None:
    for option, value in options.items():
        if value:
            raise InputError(f"{name} has no named columns, so --{option} means nothing for it. Leave it out.")
