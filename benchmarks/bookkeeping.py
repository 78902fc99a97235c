"""What a study's bookkeeping costs beside the training, in CPU seconds of the worker.

A default search on a small table runs with its trials in memory. The same entries are then made
in a journal file and, on request, in a database. Only the part on the worker's main thread can
hold up the engine.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time, thread_time
from uuid import uuid4

from benchmarks.sources import TABLES
from rung.engine.compiled import warm_up
from rung.search.tuning.draws import round_size
from rung.search.tuning.halving import Tuner
from rung.search.tuning.record import TuningTrial
from rung.search.tuning.storage import Address
from rung.search.tuning.study import join_study
from rung.settings import Settings
from rung.task import Sources
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import prepare
from rung.workflows.tune.scoring import Scorer
from rung.workflows.tune.searching import QUICK_TRIALS, design_study


class Memory:
    def __init__(self) -> None:
        self.entries: list[tuple[TuningTrial, ...]] = []

    @property
    def trials(self) -> list[TuningTrial]:
        return list({one.key: one for entry in self.entries for one in entry}.values())

    def put(self, *trials: TuningTrial) -> None:
        self.entries.append(trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--storage", help="the URL of a database, in which a study is left")
    storage = parser.parse_args().storage
    table = next(one for one in TABLES if one.name == "phoneme")
    settings, book = Settings(target=table.target), Memory()
    prepared = prepare(Sources(table.split()[0]), settings)
    design = design_study(prepared, settings, (), TrainContext())
    scorer, size = Scorer(prepared, design, TrainContext()), round_size(design, QUICK_TRIALS, 1)
    warm_up()
    began = process_time()
    trainings = len(list(Tuner(design, book, scorer, 0, 0, size).search(QUICK_TRIALS)))
    search = process_time() - began
    print(f"{QUICK_TRIALS} trials, {trainings} trainings: {search:.1f} s")
    with TemporaryDirectory() as scratch:
        places = {"journal": Address(f"{scratch}/study.journal", private=True)}
        for name, address in (places | ({"database": Address(storage)} if storage else {})).items():
            with join_study(address, uuid4().hex, {}, design, Path(scratch, name)) as study:
                began, own = process_time(), thread_time()
                for entry in book.entries:
                    study.put(*entry)
                own = thread_time() - own
                study.settle()
                spent = process_time() - began
            print(f"{name}: {spent / search:.1%} more, {own / search:.2%} on the main thread")


if __name__ == "__main__":
    main()
