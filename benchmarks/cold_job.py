"""One first fit and prediction, by whichever jaxlogic is on the path. `benchmarks.speed` starts it.

It uses only what version 0.3.0 had, and prints its figures as JSON.
"""

import json
import pickle
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from jaxlogic import RuleClassifier


def main(split_file: str) -> None:
    warnings.simplefilter("ignore")
    X, y, X_test, y_test, max_rules = pickle.loads(Path(split_file).read_bytes())
    start = time.perf_counter()
    model = RuleClassifier(max_rules=max_rules).fit(X, y)
    model.predict(X_test)
    figures: dict[str, Any] = {"seconds": time.perf_counter() - start}
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    figures |= model.evaluate(X_test, y_test) | {"gigabytes": int(peak) * 1024 / 1e9}
    times = []
    for row in [X[at : at + 1] for at in range(500)]:
        start = time.perf_counter()
        model.explain(row)
        times.append(time.perf_counter() - start)
    print(json.dumps(figures | {"one_row": statistics.median(times)}))


if __name__ == "__main__":
    main(sys.argv[1])
