"""rung on a GPU: the loop beside plain eager loops, the stacked engine, and whole default runs.

    python -m benchmarks.gpu [steps] [stacks] [busy] [translation] [--only NAME ...]

It downloads nothing: networks that would be pretrained start from random weights.
"""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks.gpu import runs, stacks, steps
from rung.core.errors import RungError
from rung.training.devices import resolve_device

PARTS = ("steps", "stacks", "busy", "translation")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--only", nargs="+", help="the cases of `steps` and `busy` to run")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the code")
    parser.add_argument("--small", action="store_true", help="a few steps of everything")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}")
    try:
        device = resolve_device(options.device)
    except RungError as error:
        parser.error(str(error))
    hardware = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    print(f"{hardware}, with PyTorch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder, small, only = Path(temporary), options.small, options.only
        figures = {
            "steps": steps.figures(folder, device, small, only),
            "stacks": stacks.figures(device, small),
            "busy": runs.busy(folder, device, small, only),
            "translation": runs.translation(folder, device),
        }
        for part in options.parts or PARTS:
            for figure in figures[part]:
                print(figure, flush=True)


if __name__ == "__main__":
    main()
