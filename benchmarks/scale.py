"""Time and peak memory of whole commands, start-up included, at the usual sizes and at ten times them.

python benchmarks/scale.py ["KEYS" ...]
"""

import os
import subprocess
import sys
import tempfile
import time

COMMANDS = [
    "algo=gd",
    "algo=gd trials=80",
    "algo=gd algo.steps=80n",
    "algo=gd n=5120 trials=1",
    "algo=gd trials=1 data.mode=streamed data.design=rademacher",
    "algo=gd n=2048 trials=1 algo.steps=1e9 method=exact",
    "algo=gd problem=power_law n=1e40 method=predict",
    "algo=sgd n=4096 trials=2",
    "algo=multi_epoch_sgd n=1024",
    "algo=sgd problem=power_law problem.d=256 n=1e5 algo.block=32",
    "algo=sgd problem=power_law problem.d=256 n=1e6 algo.block=32",
]

if __name__ == "__main__":
    print("| keys | seconds | peak MB |\n|---|---|---|")
    for keys in sys.argv[1:] or COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            command = [sys.executable, "-m", "torchlin", *keys.split(), f"out={folder}"]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{keys} failed.")
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        print(f"| `{keys}` | {time.perf_counter() - start:.0f} | {megabytes:.0f} |", flush=True)
