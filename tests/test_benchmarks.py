import csv

import run


def test_every_method_reaches_the_same_model(tmp_path):
    run.main(
        [
            "--data",
            "digits",
            "--rows",
            "600",
            "--kernels",
            "laplace",
            "--bandwidth",
            "3",
            "-o",
            str(tmp_path / "r"),
        ]
    )
    rows = list(csv.DictReader((tmp_path / "r").read_text().splitlines()))
    assert {row["method"]: row["status"] for row in rows} == dict.fromkeys(run.METHODS, "ok")
    assert len({row["test_error"] for row in rows}) == 1
    assert all(float(row["seconds"]) > 0 and float(row["peak_gb"]) > 0 for row in rows)
