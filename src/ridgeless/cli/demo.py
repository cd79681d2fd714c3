def demo() -> None:
    """Interpolate handwritten digits, with clean labels and with noisy ones. Offline, in seconds.

    \b
    Example:
      ridgeless demo
    """
    import numpy as np

    from ridgeless.datasets.images import digits
    from ridgeless.datasets.noise import with_label_noise
    from ridgeless.estimators import KernelClassifier

    data = digits()
    print(f"Fitting {len(data.x_train):,} of scikit-learn's digits exactly: Laplace kernel, no ridge.\n")
    print("wrong labels  training error  test error  RKHS norm  residual")
    for share in (0.0, 0.2):
        labels = with_label_noise(data.y_train, share)
        model = KernelClassifier().fit(data.x_train, labels)
        wrong = np.mean(labels != data.y_train)
        train_error = 1 - model.score(data.x_train, labels)
        test_error = 1 - model.score(data.x_test, data.y_test)
        print(f"{wrong:12.1%}{train_error:16.1%}{test_error:12.1%}{model.rkhs_norm_:11.1f}{model.residual_:10.0e}")
    print(
        f"\nThe second model learned {wrong:.0%} wrong labels by heart, yet it gets "
        f"{1 - test_error:.0%} of unseen digits right."
    )
