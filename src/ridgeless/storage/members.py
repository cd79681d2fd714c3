"""The members of an average in a model file. The heaviest one's rows are the model's, and others may share them."""

import numpy as np

from ridgeless.fitting.average.members import Member
from ridgeless.fitting.average.mixture import Mixture
from ridgeless.fitting.average.transform import POWERS, Transform
from ridgeless.storage.container import Tree
from ridgeless.storage.fields import Field, Shape, fields_of, read_fields, require, write_fields
from ridgeless.storage.fit import read_fit, write_fit

_MEMBER = fields_of(name=str, ridge=float)
_SHARE = {"weight": Field("weight", float), "link": Field("link", "link", nullable=True)}
_TRANSFORM = fields_of(name=str, shift=float, factor=float) | {
    end: Field(end, float, finite=False) for end in ("low", "high")
}


def write_members(members: list[Member], mixture: Mixture) -> Tree:
    trees = []
    for member, weight, link in zip(members, mixture.weights, mixture.links, strict=True):
        tree = write_fields(member, _MEMBER) | write_fit(member.expansion, member.report, member.posterior)
        if np.array_equal(tree["rows"], members[0].expansion.centres):
            del tree["rows"]
        trees.append(tree | {"weight": weight, "link": link})
    return {"members": trees, "transform": mixture.transform and write_fields(mixture.transform, _TRANSFORM)}


def read_members(tree: Tree, shapes: dict[str, Shape], classes: bool) -> tuple[list[Member], Mixture]:
    members = []
    shares = [read_fields(own, _SHARE, **shapes) for own in tree["members"]]
    for own in ({"rows": tree["rows"]} | own for own in tree["members"]):
        counted = {name: (len(own["rows"]), *shapes[name][1:]) for name in ("rows", "coefficients", "weights")}
        name, ridge = read_fields(own, _MEMBER).values()
        members.append(Member(name, ridge, *read_fit(own, shapes | counted)))
    transform = None if classes else Transform(**read_fields(tree["transform"], _TRANSFORM))
    weights = np.array([share["weight"] for share in shares], dtype=np.float64)
    require(members and (weights > 0).all() and (transform is None or transform.name in POWERS), "members")
    return members, Mixture(weights, [share["link"] for share in shares], transform)
