"""Run the GPU benchmarks, and print each figure beside its target for an H100.

python benchmarks/gpu.py --only mnist product
"""

import argparse
from dataclasses import replace
from pathlib import Path

import fused_product
import torch
from case import Case
from problems import usual_bandwidth
from run import RESULTS, append, run

MNIST = Case("mnist", 60_000, device="cuda", repeats=5, max_seconds=60)
MILLION = Case("shifted", 1_000_000, device="cuda", max_seconds=300)
CASES = {
    "mnist": MNIST,
    "product": replace(MNIST, repeats=30),
    "shifted": MILLION,
    "normal9": replace(MILLION, data="normal9", bandwidth=usual_bandwidth("normal9"), ridge=0.01),
}
TARGET_SECONDS = {"mnist": 0.25, "shifted": 120, "normal9": 60}
TARGET_RATIOS = {"torch-cholesky": 7, "eigenpro2": 15}
TARGET_SHARE = 0.6


def fits(name, case, output):
    """Return the lines of the summary."""
    peers = TARGET_RATIOS if name == "mnist" else {}
    ours, *theirs = run([replace(case, method=method) for method in ["ridgeless", *peers]], output)
    lines = [f"{name}: {ours.get('seconds', '-')} s ({ours['status']}); target {TARGET_SECONDS[name]} s"]
    for result, (peer, target) in zip(theirs, peers.items(), strict=True):
        lines += [
            f"{name}: {result.get('times_ridgeless', '-')}× against {peer} ({result['status']}); target {target}×"
        ]
    return lines


def product(case, output, side=8192):
    result = fused_product.measure(case, side)
    print("  ".join(f"{name}={value}" for name, value in result.items()), flush=True)
    append(result, output)
    if case.device != "cpu":
        torch.cuda.empty_cache()  # the next fits run in other processes
    path = "fused" if result["fused"] else "NOT fused"
    return [f"product: {result['share']:.0%} of the float16 matrix rate ({path}); target {TARGET_SHARE:.0%}"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--output", "-o", type=Path, default=RESULTS / "gpu.jsonl")
    options = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        raise SystemExit(
            f"These benchmarks need a CUDA GPU, and torch {torch.__version__} sees none. "
            "Check the driver and that torch is a CUDA build, or run `make benchmark` for the CPU."
        )

    summary = []
    for name in options.only:
        case = CASES[name]
        summary += product(case, options.output) if name == "product" else fits(name, case, options.output)
    print(f"\n{torch.cuda.get_device_name()}", *summary, f"Appended to {options.output}", sep="\n")


if __name__ == "__main__":
    main()
