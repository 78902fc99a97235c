"""Exporting a run to ONNX, and running its export through the same ``predict``."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from rung.core import progress
from rung.core.errors import RungError, listing, missing_extra
from rung.core.graphs import ExportSpec
from rung.exporting import folder, tracing
from rung.exporting.readme import readme
from rung.exporting.record import FORMAT, Description, Export
from rung.exporting.sessions import Session
from rung.workflows.predict.embeddings import ExportedFeatures
from rung.workflows.predict.inference import Predictor

_EXTRA, _LIBRARIES = "export", ("onnx", "onnxscript", "onnxruntime")


def _export_spec(predictor: Predictor) -> ExportSpec:
    return predictor.task.model.export_spec(predictor.model, predictor.stored.manifest.decision)


def export(predictor: Predictor, out: Path | None, overwrite: bool = False) -> Export:
    """Trace the run's graphs to ONNX, check them, and write the export's folder.

    Nothing is written until every graph has passed its check.
    """
    stored, task = predictor.stored, predictor.task.name
    if not all(map(find_spec, _LIBRARIES)):
        raise missing_extra("Export", _EXTRA)
    if predictor.model[0].status == "diverged":
        raise RungError(
            f"The training of {stored.path} diverged, so there is nothing worth exporting. "
            "Fix it with rung improve."
        )
    if out is not None and not overwrite:
        folder.check_place(out)
    export_spec, contents, graphs = _export_spec(predictor), dict[str, bytes](), []
    for graph in export_spec.graphs:
        progress.say(f"Tracing and checking {tracing.file_of(graph)}.")
        contents[tracing.file_of(graph)], checked = tracing.trace_to_onnx(graph)
        graphs.append(checked)
    outside = export_spec.outside
    if personal := outside.facts.get("personal"):
        progress.warn(
            f"The export holds values of {listing(personal)}, which identify people or groups, and "
            "what the model learned of each one's outcome. Guard it as you would the training data."
        )
    files = {**outside.files, folder.README: readme(task, graphs, outside)}
    contents |= {name: folder.encode_file(name, content) for name, content in files.items()}
    description = Description(
        format=FORMAT,
        task=task,
        fingerprint=stored.digest,
        opset=tracing.OPSET,
        graphs=tuple(graphs),
        before=outside.before,
        after=outside.after,
        facts=dict(outside.facts),
        files=folder.hashes(contents),
    )
    if out is not None and not overwrite:
        folder.check_unedited(out, contents)
    folder.write(path := out or stored.path / folder.IN_A_RUN, description, contents)
    return Export(**vars(description), path=path)


def onnx_predictor(predictor: Predictor) -> Predictor | None:
    """The same run with its networks on ONNX Runtime and the CPU, if it holds a current export.

    An export that cannot be used gets a warning. PyTorch still does what is no part of the
    graphs: explanations, drawing samples, and the loss of a reference translation.
    """
    path = predictor.stored.path / folder.IN_A_RUN
    if not (path / folder.DESCRIPTION).exists():
        return None
    if not find_spec("onnxruntime"):
        progress.warn(f"Using PyTorch. {missing_extra('Running an export', _EXTRA)}")
        return None
    export_spec = _export_spec(predictor)
    try:
        contents = folder.read(path, predictor.stored, map(tracing.file_of, export_spec.graphs))
        sessions = [Session(*pair) for pair in zip(export_spec.graphs, contents, strict=True)]
    except Exception as error:  # ONNX Runtime's errors have no narrower base.
        progress.warn(f"Using PyTorch. {error} To renew it: rung export {predictor.stored.path}")
        return None
    task = predictor.task.with_input(**dict.fromkeys(export_spec.absorbed))
    features = ExportedFeatures()
    network = export_spec.wired(*map(features.tap, export_spec.graphs, sessions))
    model = (replace(predictor.model[0], weight=1.0, network=network),)
    settings = predictor.settings.changed(device="cpu")
    return Predictor(predictor.stored, settings, task, model, predictor, features)
