"""Feedback in production: how the true label of a prediction is given, for each kind of target."""

from rung.inputs.text.reading import as_texts
from rung.settings import Settings
from rung.targets.boxes import Boxes
from rung.targets.identities import Identities
from rung.targets.labels import Targets
from rung.targets.masks import Masks
from rung.targets.points import Points
from rung.targets.tags import Tags
from rung.targets.texts import Outputs
from rung.task import FittedTask
from rung.tasks.feedback.base import Case, Labelling
from rung.tasks.feedback.marks import OfBoxes, OfMasks, OfNames, OfOneBox, OfPoints
from rung.tasks.feedback.values import OfTags, OfTargets, OfTexts, OfTimes
from rung.tasks.sound.transcribe.transcripts import Transcripts, normalise_transcripts
from rung.tasks.sound.trigger.answers import Alarms

__all__ = ["Case", "Labelling", "labelling_of"]


def labelling_of(task: FittedTask, settings: Settings) -> Labelling | None:
    """The format of a task's feedback labels, or ``None`` if it learns from inputs alone."""
    column = (*settings.target, "label")[0]
    match answers := task.target:
        case Targets():
            return OfTargets(answers.targets)
        case Transcripts():
            return OfTexts(answers.name, lambda text: normalise_transcripts([text], settings)[0])
        case Outputs():
            cased = str.lower if settings.lowercase else str
            return OfTexts(answers.name, lambda text: cased(as_texts([text])[0].strip()))
        case Tags():
            return OfTags(answers.tags, answers.entities)
        case Alarms():
            return OfTimes()
        case Boxes():
            return OfBoxes(answers.classes, column)
        case Points():
            return OfOneBox(answers.classes, column) if answers.classes else OfPoints(answers)
        case Masks():
            return OfMasks(answers, settings)
        case Identities():
            return OfNames(answers.target)
    return None
