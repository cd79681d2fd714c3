"""Write a model's file, and read one of any release."""

from dataclasses import replace
from pathlib import Path

from ridgeless.storage.checks import check
from ridgeless.storage.codec import decode, encode
from ridgeless.storage.container import Tree, damage, read_tree, write_tree
from ridgeless.storage.saved import Saved


def write_saved(saved: Saved, path: str | Path) -> None:
    write_tree(encode(saved, "model"), path)


def read_saved(path: str | Path) -> Saved:
    tree, version, release = read_tree(path)
    with damage(path):
        saved: Saved = _read_format1(tree) if version == 1 else decode(tree)
        check(saved)
    return replace(saved, release=release)


def _read_format1(tree: Tree) -> Saved:
    from ridgeless.storage import format1  # It imports scikit-learn, which a newer file seldom needs.

    return format1.read(tree)
