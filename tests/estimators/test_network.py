import numpy as np
import pytest
import reference
import torch

from ridgeless import KernelClassifier, KernelRegressor


@pytest.mark.parametrize("kernel", reference.NAMES)
@pytest.mark.parametrize("d", [2, 9])
def test_the_module_has_the_models_scores_and_their_gradients(kernel, d):
    x, y, new = reference.problem(30, d, targets=2)
    model = KernelRegressor(kernel, ridge=0.01).fit(x + 5, y)
    module, inputs = model.to_module(), torch.tensor(new[:4] + 5, requires_grad=True)
    assert len(module) == 2
    np.testing.assert_allclose(module(inputs).detach(), model.predict(new[:4] + 5), atol=1e-10)
    assert torch.autograd.gradcheck(module, inputs)

    at_rows = torch.tensor(x + 5, requires_grad=True)
    module(at_rows).sum().backward()
    assert at_rows.grad.isfinite().all()


def test_a_binary_classifier_exports_one_column_in_any_precision():
    x, y, new = reference.problem(30, 3)
    model = KernelClassifier().fit(x, y > 0)
    scores = model.to_module().float()(torch.tensor(new).view(5, 10, 3))
    assert (scores.shape, scores.dtype) == ((5, 10, 1), torch.float32)
    np.testing.assert_allclose(scores.ravel(), model.decision_function(new), atol=1e-4)
