"""What the exports of the tasks on whole images share. A frozen encoder goes inside the graph."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from rung.core.graphs import ExportSpec, Graph, Processing, Runner, as_module
from rung.inputs.image.exports import PADDING, image_preprocessing, pixels
from rung.tasks.vision.base import OnImages

INTO_IMAGE = "To get from the frame to the image, take off the margins, and undo the resizing."


class _WithFrozenEncoder(nn.Module):
    def __init__(self, task: OnImages[Any], network: nn.Module) -> None:
        super().__init__()
        self.network, self.guide, self.grid = network, task.guide, task.form.grid

    def inputs(self, images: Tensor) -> tuple[Tensor, ...]:
        """Training kept the guide's maps in float16, so they are rounded here as well."""
        if self.guide is None:
            return (images,)
        return images, self.guide.feature_map(images, self.grid).half().float()


def graph_of(
    task: OnImages[Any],
    network: nn.Module,
    outputs: Sequence[str],
    call: Callable[..., Any],
    name: str = "model",
) -> Graph:
    """A graph from images to ``outputs``.

    ``call`` takes the network, the images and any guide's maps.
    """
    return Graph(
        name,
        _WithFrozenEncoder(task, network),
        (pixels(task.form.channels, *task.form.frame),),
        tuple(outputs),
        lambda guided, images: call(guided.network, *guided.inputs(images)),
    )


def spec_of_graphs(
    task: OnImages[Any], graphs: Sequence[Graph], wired: Callable[..., nn.Module], steps: Processing
) -> ExportSpec:
    """The export of ``graphs``, with letterboxing before the task's own ``steps``."""
    outside = (
        image_preprocessing(PADDING, task.form.channels, *task.form.frame, task.form.tones) + steps
    )
    return ExportSpec(tuple(graphs), wired, outside, absorbed=("guide",))


def export_spec(
    task: OnImages[Any], network: nn.Module, outputs: str | Sequence[str], steps: Processing
) -> ExportSpec:
    """The ONNX export of a network that is one graph.

    ``outputs`` is a name for the network's one tensor, or those of its fields that are read.
    """
    alone = isinstance(outputs, str)
    names = [outputs] if isinstance(outputs, str) else outputs

    def call(network: nn.Module, *inputs: Tensor) -> Any:
        result = network(*inputs)
        return result if alone else [getattr(result, name) for name in names]

    def wired(run: Runner) -> nn.Module:
        return as_module(
            lambda images: run(images)[0] if alone else named_outputs(names, run(images))
        )

    return spec_of_graphs(task, [graph_of(task, network, names, call)], wired, steps)


def named_outputs(names: Sequence[str], outputs: Sequence[Tensor]) -> Any:
    """A graph's ``outputs`` as attributes by their ``names``."""
    return SimpleNamespace(**dict(zip(names, outputs, strict=True)))
