"""A table of twice the memory cap, through ``rung train`` and ``rung predict``. For Linux.

The cap is RLIMIT_DATA: the kernel refuses the process any private memory beyond it, and rung finds
the limit by itself. Mapped files do not count towards it, so two peaks are measured as well. One is
of anonymous and shared memory, which cannot be evicted, sampled every 10 ms. The other is the
kernel's own record of all resident pages, mapped files included. Both must be under the cap.

The page cache is not limited, so the times are those of a machine with memory to spare, unless this
runs in a container with the same cap.

The table is made up: a numeric and a textual id, 8 small categories, one of 20,000 levels, float32
numbers, and a target of two classes. Its size is that of its features as float32.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from benchmarks import commands
from rung.settings.large import size_in_bytes

GROUP_BYTES, SMALL, LEVELS, TELLING = 256 << 20, 8, 20_000, 10
PINNED = re.compile(r"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.MULTILINE)
MIB = 1 << 20
# Arrow's own allocator reserves addresses that it does not use, which the cap would count.
POOL = {"ARROW_DEFAULT_MEMORY_POOL": "system"}


@dataclass(frozen=True)
class Capped:
    output: str
    streamed: bool
    seconds: float
    anonymous: int
    resident: int


def write_table(path: Path, rows: int, columns: int) -> None:
    """Also writes the accuracy of the true odds, which no model can beat but by luck."""
    import numpy as np
    import pyarrow as pa
    from pyarrow.csv import CSVWriter
    from pyarrow.parquet import ParquetWriter

    rng, right, writer = np.random.default_rng(0), 0, None
    slopes, effects = rng.normal(size=TELLING) / 2, rng.normal(size=LEVELS) / 2
    kinds, shops = (pa.array([f"k{n}" for n in range(count)]) for count in (12, LEVELS))
    for start in range(0, rows, size := GROUP_BYTES // (4 * columns)):
        count = min(size, rows - start)
        x = rng.standard_normal((columns - SMALL - 1, count), np.float32)
        small, shop = rng.integers(12, size=(SMALL, count)), rng.integers(LEVELS, size=count)
        odds = slopes @ x[:TELLING] + x[0] * x[1] + (small[0] < 4) + effects[shop]
        bought = odds + rng.logistic(size=count) > 0
        right += np.count_nonzero(bought == (odds > 0))
        table = pa.table(
            {"id": (ids := np.arange(start, start + count))}
            | {"order_key": pa.array(np.strings.add("order-", ids.astype(str)))}
            | {f"x{n}": one.round(4) if path.suffix == ".csv" else one for n, one in enumerate(x)}
            | {f"c{n}": kinds.take(one) for n, one in enumerate(small)}
            | {"shop": shops.take(shop), "bought": pa.array(["no", "yes"]).take(1 * bought)}
        )
        kind = CSVWriter if path.suffix == ".csv" else ParquetWriter
        writer = writer or kind(path, table.schema)
        writer.write_table(table)
    writer.close()
    path.with_suffix(".best").write_text(str(right / rows))


def capped(cap: int, *arguments: object) -> Capped:
    command = [sys.executable, "-m", "rung", *map(str, arguments)]

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

    with TemporaryFile("w+") as output, TemporaryFile("w+") as messages:
        start, anonymous = time.perf_counter(), 0
        process = subprocess.Popen(
            command, stdout=output, stderr=messages, preexec_fn=limit, env=os.environ | POOL
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            status = Path(f"/proc/{process.pid}/status").read_text()
            anonymous = max(anonymous, 1024 * sum(map(int, PINNED.findall(status))))
            time.sleep(0.01)
        seconds, process.returncode = (
            time.perf_counter() - start,
            os.waitstatus_to_exitcode(ended[1]),
        )
        output.seek(0)
        messages.seek(0)
        said = messages.read()
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} ended with {process.returncode}:\n{said}")
        resident = 1024 * ended[2].ru_maxrss
        return Capped(output.read(), "streams into" in said, seconds, anonymous, resident)


def checked(path: Path, rows: int) -> float:
    """The accuracy of the predictions, which must have every row, in order."""
    import numpy as np
    from pyarrow.parquet import ParquetFile

    seen = right = 0
    for batch in ParquetFile(path).iter_batches():
        part = batch.to_pandas()
        if not np.array_equal(part["id"], np.arange(seen, seen := seen + len(part))):
            raise SystemExit("The predictions are out of order.")
        right += int((part["prediction"] == part["bought"]).sum())
    if seen != rows:
        raise SystemExit(f"There are {seen:,} predictions for {rows:,} rows.")
    return right / rows


def size(text: str) -> int:
    if not size_in_bytes(text):
        raise ValueError(text)
    return size_in_bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=size, default="2GiB")
    parser.add_argument("--size", type=size, help="of the table; twice the cap by default")
    parser.add_argument("--columns", type=int, default=200, help="20 or more")
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet")
    parser.add_argument("--budget", default="120s", help="of the search")
    options = parser.parse_args()
    if options.columns < 20:
        parser.error("the table needs 20 columns or more")
    cap, rows = options.cap, -(-(options.size or 2 * options.cap) // (4 * options.columns))
    with TemporaryDirectory() as scratch:
        path, run, out = (Path(scratch, n) for n in (f"t.{options.format}", "run", "out.parquet"))
        # In another process: a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write_table, args=(path, rows, options.columns))
        writer.start()
        writer.join()
        if writer.exitcode:
            raise SystemExit("The table could not be written.")
        commands.python("-c", "from rung import engine; engine.warm_up()")
        flags = "--target", "bought", "--budget", options.budget, "--out", run, "--json"
        train = capped(cap, "train", path, *flags)
        predict = capped(cap, "predict", run, path, "--out", out, "--keep", "bought")
        summary = json.loads(train.output)
        figures = {
            "cap_mib": cap // MIB,
            "file_mib": path.stat().st_size // MIB,
            "features_mib": 4 * rows * options.columns // MIB,
            "rows": rows,
            "streamed": train.streamed,
            "sampled": any("max_rows" in one["message"] for one in summary["findings"]),
            "best_accuracy": round(float(path.with_suffix(".best").read_text()), 4),
            "test_accuracy": round(summary["scores"]["test"]["accuracy"]["value"], 4),
            "predicted_accuracy": round(checked(out, rows), 4),
        }
    for name, one in (("train", train), ("predict", predict)):
        figures[f"{name}_seconds"] = round(one.seconds)
        figures[f"{name}_anonymous_mib"] = one.anonymous // MIB
        figures[f"{name}_resident_mib"] = one.resident // MIB
    under = max(train.resident, predict.resident) <= cap
    print(json.dumps(figures | {"under_the_cap": under}))
    sys.exit(not under)


if __name__ == "__main__":
    main()
