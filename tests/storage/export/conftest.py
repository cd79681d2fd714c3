import onnx
import onnxruntime
import pytest

from ridgeless import to_onnx


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


@pytest.fixture
def exported(tmp_path):
    """Export a model, and return a function from an array, or from columns by name, to the outputs by name."""

    def export(model, **options):
        to_onnx(model, path := tmp_path / "model.onnx", **options)
        onnx.checker.check_model(path, full_check=True)
        nodes = [node.name for node in nodes_of(onnx.load(path).graph)]
        assert len(set(filter(None, nodes))) == len(nodes)  # Older runtimes need each node to have its own name.
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, settings)
        names = [output.name for output in session.get_outputs()]
        return lambda x: dict(zip(names, session.run(None, x if isinstance(x, dict) else {"X": x}), strict=True))

    return export
