"""Whole searches whose answers are known, with their times; and how far five seeds differ."""

import time
import warnings

import torchlin


def search(algo, against, **keys):
    started = time.perf_counter()
    worst = torchlin.worst_case([algo], [against], **keys).summary["worst_case"]
    return worst, (time.perf_counter() - started) / len(worst["found"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for algo, against, n in (
        ("gradient_flow", "ridge", [1e4, 1e6]),
        ("ridge", "gradient_flow", [1e4, 1e6]),
        ("gradient_flow", "pcr", [1e4, 1e6]),
        ("gd", "sgd", [1e10, 1e20]),
        ("sgd", "gd", [1e4, 1e8]),
    ):
        worst, seconds = search(algo, against, n=n)
        ratios = ", ".join(f"{each['ratio']:.4g} at {each['n']:g}" for each in worst["found"])
        print(f"{algo} over {against}: {ratios}; {worst['verdict']}; {seconds:.0f} s for each n", flush=True)
    for algo, against in ("gd", "ridge"), ("ridge", "gradient_flow"):
        ratios = [search(algo, against, n=1e4, seed=seed)[0]["found"][-1]["ratio"] for seed in range(5)]
        print(f"{algo} over {against}, five seeds: {min(ratios):.4g} to {max(ratios):.4g}", flush=True)
