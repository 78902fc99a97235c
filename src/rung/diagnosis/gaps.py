"""Which gaps of the ladder are real, and the remedy for the largest.

A gap is a finding only if its own interval excludes zero and it is large enough to matter. Only
the largest gets its remedy, since each remedy should move one gap. Test has no say in that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from rung.diagnosis.advice_context import AdviceContext
from rung.errors import listing
from rung.metrics import Metric
from rung.metrics.wording import ends, level, round_up, span
from rung.records import Epoch, Finding, Gap, Rung, Severity

BIAS, VARIANCE, MISMATCH, OVERFIT = "avoidable bias", "variance", "data mismatch", "dev overfit"
PRODUCTION, DRIFT, NEW_GROUPS = "production gap", "drift", "new groups"
KINDS = {
    BIAS: "bias",
    VARIANCE: "variance",
    MISMATCH: "mismatch",
    OVERFIT: "dev-overfit",
    PRODUCTION: "production-gap",
    DRIFT: "drift",
    NEW_GROUPS: "new-groups",
}
PROBE = "probe"  # the upper end of a gap that a larger net has shown
TOO_FEW, _HANDFUL = 10, 5
REBOUND, OVERCONFIDENT = 0.25, 2.5


@dataclass(frozen=True)
class GapSize:
    """A bar for a gap: a part of the error below it and, for percentages, so many points too."""

    part: float
    points: float

    def at(self, metric: Metric, error: float) -> float:
        return max(self.part * error, self.points / 100 if metric.share else 0.0)


MATTERS = GapSize(part=0.1, points=0.5)
LARGE = GapSize(part=0.25, points=2)
GLARING = GapSize(part=0.5, points=5)
STARVED = GapSize(part=0.15, points=3)
WIDE = GapSize(part=0.2, points=4)
WORTH_DATA = GapSize(part=0.05, points=0.1)


@dataclass(frozen=True)
class GapAnalysis:
    """Judges the gaps between these rungs, and puts them into words."""

    metric: Metric
    rungs: dict[str, Rung]
    advice_context: AdviceContext

    def bar(self, size: GapSize, rung: str) -> float:
        return size.at(self.metric, self.rungs[rung].error)

    def is_real(self, gap: Gap) -> bool:
        return gap.low > 0 and gap.value >= self.bar(MATTERS, gap.lower)

    def is_open(self, gap: Gap) -> bool:
        """Whether the interval holds both zero and a gap that would matter."""
        return gap.low <= 0 < self.least(gap) <= gap.high

    def least(self, gap: Gap) -> float:
        """The smallest gap that would matter. With one, the lower rung has the larger error."""
        return max(self.bar(MATTERS, gap.upper), self.bar(MATTERS, gap.lower))

    def ranked(self, gaps: Sequence[Gap]) -> list[Gap]:
        """The real gaps measured without test, from the largest. Mere notes come last."""
        real = [gap for gap in gaps if gap.lower != "test" and self.is_real(gap)]
        too_small = False  # If a larger net does better held out, restraint is no remedy.
        if (larger := self.advice_context.larger) and "dev" in self.rungs:
            probed = Gap(BIAS, PROBE, "dev", larger.gain.value, larger.gain.low, larger.gain.high)
            too_small = self.is_real(probed) and self.fits_better()
            if too_small and all(gap.name != BIAS for gap in real):
                real.append(probed)
        return sorted(real, key=lambda gap: (too_small and gap.name == VARIANCE, self.place(gap)))

    def place(self, gap: Gap) -> tuple[int, float]:
        """Variance counts only down to the human level. With none, how much of it can be won is
        unknown, so it follows a problem, and a mismatch that the inputs bear out."""
        severity, human = get_args(Severity).index(self.severity(gap)), self.rungs.get("human")
        if human is None:
            return severity, -gap.value * (gap.name != VARIANCE or not self.advice_context.shifted)
        most = self.rungs[gap.lower].error - human.error if gap.name == VARIANCE else gap.value
        return severity // 2, -min(gap.value, most)

    def fits_better(self) -> bool:
        larger, train = self.advice_context.larger, self.rungs.get("train")
        return larger is not None and train is not None and larger.train_error < train.error

    def severity(self, gap: Gap) -> Severity:
        """Good nets often fit their training examples exactly, so variance alone is no problem.

        Dev and test are small, so a gap down to either takes more proof, unless the inputs differ.
        """
        if 0 < self.rungs[gap.lower].examples < TOO_FEW:  # Their interval itself means little.
            return "note"
        large = gap.value >= self.bar(LARGE, gap.lower) and gap.low >= self.bar(MATTERS, gap.lower)
        if gap.name in (DRIFT, NEW_GROUPS):  # The split has allowed for these, so the scores hold.
            return "warning" if large else "note"
        if gap.name != VARIANCE:
            backed = gap.name == BIAS or (
                gap.name in (MISMATCH, PRODUCTION) and self.advice_context.shifted
            )
            proven = backed or gap.low >= self.bar(LARGE, gap.lower)
            return "problem" if large and proven and not self.is_drift(gap) else "warning"
        if not large or self.reaches_human(gap.lower) or self.advice_context.harmless_variance:
            return "note"
        glaring = not self.advice_context.searched and gap.low >= self.bar(GLARING, gap.lower)
        curve = self.advice_context.curve
        starved = curve and curve.gain.value >= STARVED.at(self.metric, curve.now)
        harmed = glaring or starved or "human" in self.rungs or self.overfitting()
        return "warning" if harmed else "note"

    def is_drift(self, gap: Gap) -> bool:
        """Whether the lower rung's examples are later than the upper's."""
        later = gap.lower != "train-dev" or self.advice_context.own_dev
        return self.advice_context.by_time and later and gap.name in (VARIANCE, OVERFIT)

    def reaches_human(self, rung: str) -> bool:
        if (human := self.rungs.get("human")) is None:
            return False
        return self.rungs[rung].low - human.error < self.bar(MATTERS, rung)

    def overfitting(self) -> str:
        """A sign, beyond the gap itself, that fitting the training examples has done harm."""
        advice_context = self.advice_context
        if (rise := min(map(_rebound, advice_context.histories), default=0)) >= REBOUND:
            return f" The dev loss ended {rise:.0%} above its lowest point."
        if advice_context.temperature >= OVERCONFIDENT:
            return f" Its logits are {advice_context.temperature:.1f} times too large for dev."
        if advice_context.baseline_error is not None:
            error = level(self.metric, advice_context.baseline_error)
            return f" A simple baseline beats it, with {error}."
        return ""

    def findings(self, gaps: Sequence[Gap], others: Sequence[Finding]) -> list[Finding]:
        """By severity, except that what test shows comes last. No gap is graver than the first.

        A small dev set of the user's own is a fault in itself. Cut from a small file, it is an
        effect of what also makes the variance.
        """
        ranked = self.ranked(gaps)
        findings = [self.finding(gap, ranked[0]) for gap in ranked]
        if any(finding.severity == "problem" for finding in findings):
            findings[0] = replace(findings[0], severity="problem")
        small = [*self.wide_dev(), *others]
        findings = [*small, *findings] if self.advice_context.own_dev else [*findings, *small]
        findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
        return findings + [
            self.finding(g, g) for g in gaps if g.lower == "test" and self.is_real(g)
        ]

    def finding(self, gap: Gap, largest: Gap) -> Finding:
        message = (
            f"{self.comparison(gap)}, a gap of {span(self.metric, gap.value)} "
            f"{ends(self.metric, gap.low, gap.high)}: {self.meaning(gap)}"
        )
        advice = f"{_capitalised(self.remedy(gap))}."
        if gap != largest:
            advice = f"Close the {largest.name} gap first, then look at this one again."
        subject = (
            self.advice_context.shifted[0]
            if gap.name == MISMATCH and self.advice_context.shifted
            else None
        )
        subject = subject or ("train" if gap.name == BIAS else gap.lower)
        return Finding(KINDS[gap.name], self.severity(gap), subject, _capitalised(message), advice)

    def meaning(self, gap: Gap) -> str:
        if gap.upper == PROBE:
            return f"the model is too small, or too briefly trained.{self.probed(gap)}"
        if gap.name == BIAS:
            return f"the model does not fit even its training examples.{self.probed(gap)}"
        if gap.name == MISMATCH:
            most = (
                f", most in {listing(self.advice_context.shifted[:3])}"
                if self.advice_context.shifted
                else ""
            )
            return f"the dev examples differ from the training examples{most}."
        if gap.name == DRIFT and gap.lower == "test":
            return "the data drifts, and the error grows as the model ages."
        if gap.name == DRIFT:
            return "the data drifts, so a random split would have flattered the model."
        if gap.name == NEW_GROUPS:
            return "the model does better on groups that it has seen, as a random split would hide."
        if gap.name == PRODUCTION:
            most = (
                f", most in {listing(self.advice_context.shifted[:3])}"
                if self.advice_context.shifted
                else ""
            )
            verb = "may not be" if self.rungs[gap.lower].examples < TOO_FEW else "are not"
            return f"dev and test {verb} like what the model meets{most}."
        later = ", or the later examples differ from the earlier" if self.is_drift(gap) else ""
        if gap.name == OVERFIT:
            other = later or ", or the test examples differ from dev's"
            return f"choices made on dev did not carry over{other}."
        sign = self.overfitting() if self.severity(gap) == "warning" else ""
        return f"the model does better on examples that it has seen{later}.{sign}"

    def probed(self, gap: Gap) -> str:
        if (larger := self.advice_context.larger) is None or "train" not in self.rungs:
            return ""
        ours, theirs = (
            level(self.metric, e) for e in (self.rungs["train"].error, larger.train_error)
        )
        if gap.upper == PROBE:
            return f" On train it has {ours}, and the larger net {theirs}."
        held_out = level(self.metric, larger.held_out_error)
        return f" A larger net, trained for longer, has {theirs} on train and {held_out} held out."

    def remedy(self, gap: Gap) -> str:
        advice_context = self.advice_context
        if gap.name == BIAS:
            if advice_context.larger and not self.fits_better():
                return "give the model more of what a person sees, as a larger net fits no better"
            return advice_context.bias_remedy
        if gap.name == MISMATCH:
            check = (
                "units, coding or source"
                if advice_context.shifted
                else "how the sets were labelled"
            )
            usual = f"rule out a change in {check}, then train on more examples like dev's"
            return advice_context.mismatch_remedy or usual
        if gap.name == DRIFT:
            return (
                "train again as new data comes in, and add inputs that move with the target, such "
                "as its recent values"
            )
        if gap.name == NEW_GROUPS:
            return (
                "add examples from more groups, not more from each. If the model will only meet "
                "known groups, use --split random"
            )
        if gap.name == OVERFIT:
            if advice_context.by_time:
                return "expect the error to grow as the model ages, and watch it with rung evaluate"
            return f"give a larger dev set{advice_context.giving}, from the same source as test"
        if gap.name == PRODUCTION:
            return (
                "check that feedback comes for right answers as often as for wrong ones. If so, "
                "write it out with rung feedback --out, and train again with it as --dev"
            )
        return advice_context.harmless_variance or self.against_variance(gap)

    def against_variance(self, gap: Gap) -> str:
        """Regularising comes first where the model overfits, and last where a search has tried."""
        advice_context, curve = self.advice_context, self.advice_context.curve
        more = "add newer training examples" if advice_context.by_time else "add training examples"
        if curve is None:
            both = (
                (advice_context.variance_remedy, more)
                if self.overfitting()
                else (more, advice_context.variance_remedy)
            )
            return ", or ".join(both)
        now = f" on dev, which now has {level(self.metric, curve.now)}"
        forecast = curve.message + now * (gap.lower != "dev")
        if self.severity(gap) == "warning" and (self.overfitting() or not advice_context.searched):
            return f"{advice_context.variance_remedy}. {_capitalised(forecast)}"
        if curve.gain.value >= WORTH_DATA.at(self.metric, curve.now):
            return f"{more}, since {forecast}"
        return f"{advice_context.variance_remedy}. More examples promise little: {forecast}"

    def wide_dev(self) -> list[Finding]:
        if (dev := self.rungs.get("dev")) is None:
            return []
        arm, bar = (dev.high - dev.low) / 2, self.bar(WIDE, "dev")
        if not arm > bar > 0 or dev.examples < _HANDFUL:
            return _too_few(dev.examples, self.advice_context.giving)
        low, high = (level(self.metric, end) for end in (dev.low, dev.high))
        message = (
            f"With {dev.examples:,} in the dev set, its error could be anywhere from "
            f"{low} to {high}, so choices made on it are noisy."
        )
        needed = round_up(4 * dev.examples)
        giving = self.advice_context.giving
        advice = f"About {needed:,} dev examples, given{giving}, would halve that range."
        return [Finding("small-dev", "warning", "dev", message, advice)]

    def advice(self, gaps: Sequence[Gap]) -> str:
        if not self.rungs.keys() - {"human"}:
            return f"These examples leave {self.metric.name} undefined: choose another --metric."
        gaps = [gap for gap in gaps if gap.lower != "test"]
        if ranked := self.ranked(gaps):
            gap = ranked[0]
            most = ""
            if gap.name == MISMATCH and self.advice_context.shifted:
                most = f"; they differ most in {listing(self.advice_context.shifted[:3])}"
            seen = f"{self.comparison(gap)}{most}"
            text = f"The gap to close first is {gap.name} ({seen}): {self.remedy(gap)}."
        elif undecided := list(filter(self.is_open, gaps)):
            text = self.cannot_tell(max(undecided, key=lambda gap: gap.value))
        elif gaps:
            text = "No gap is large enough to matter."
        else:
            lacking = " and ".join(name for name in ("train", "dev") if name not in self.rungs)
            why = ", since test takes no part" * ("test" in self.rungs)
            text = f"No gap can be read without a score on {lacking}{why}."
        if self.advice_context.curve and not ranked:
            text += f" {_capitalised(self.advice_context.curve.message)}."
        if (
            "human" not in self.rungs
            and self.advice_context.has_answers
            and self.advice_context.larger is None
        ):
            text += " A human level, given with --human-error, would show the avoidable bias."
        return text

    def cannot_tell(self, gap: Gap) -> str:
        """An interval shrinks with the root of the examples, until it would exclude zero."""
        sought = max(gap.value, self.least(gap))
        growth = max(((gap.high - gap.low) / 2 / sought) ** 2, 1.5)
        measured = [self.rungs[name] for name in (gap.upper, gap.lower) if name != "human"]
        smaller = min(reversed(measured), key=lambda rung: rung.examples)
        needed = round_up(smaller.examples * growth)
        short = " and ".join(rung.rung for rung in measured if rung.examples < needed)
        names = {PRODUCTION: f"a {PRODUCTION}", NEW_GROUPS: f"a gap on {NEW_GROUPS}"}
        name = names.get(gap.name, gap.name)
        return (
            f"The data cannot tell whether there is {name} ({self.comparison(gap)}): a gap of "
            f"{span(self.metric, sought)} would take about {needed:,} examples in {short} to show."
        )

    def comparison(self, gap: Gap) -> str:
        if gap.upper == PROBE and (larger := self.advice_context.larger):
            ours = level(self.metric, larger.held_out_error + gap.value)
            theirs = level(self.metric, larger.held_out_error)
            return (
                f"a held-out error of {ours} against {theirs} for a larger net trained for longer"
            )
        lower, upper = (level(self.metric, self.rungs[n].error) for n in (gap.lower, gap.upper))
        where = "for a human" if gap.upper == "human" else f"on {gap.upper}"
        return f"an error of {lower} on {gap.lower} against {upper} {where}"


def _too_few(examples: int, giving: str) -> list[Finding]:
    """A bootstrap of a handful of examples is narrow by accident."""
    message = f"With {examples} in the dev set, its error and its interval say nothing."
    finding = Finding("small-dev", "warning", "dev", message, f"Give more dev examples{giving}.")
    return [finding] * (examples < _HANDFUL)


def _rebound(history: Sequence[Epoch]) -> float:
    """How far the dev loss ended above its lowest point, as a share of that."""
    losses = [point.dev_loss for point in history if point.dev_loss]
    return losses[-1] / min(losses) - 1 if losses else 0.0


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
