"""CTC's loss, on a batch of clips with their transcripts."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.sound import ctc


@dataclass(frozen=True, eq=False)
class Utterances:
    """A batch of clips with transcripts.

    A clip has ``counts`` of its ``tokens`` [n, k]. The length is their sum.
    """

    inputs: tuple[Any, Tensor]
    tokens: Tensor
    counts: Tensor

    def __len__(self) -> int:
        return max(int(self.counts.sum()), 1)


class CtcLoss(nn.Module):
    """CTC's loss for each token. A clip that a change of speed has made too short has none."""

    capturable = True

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Utterances) -> dict[str, Tensor]:
        logs, frames = self.network(*batch.inputs)
        if logs.is_cpu:
            sizes = frames, batch.counts
            losses = F.ctc_loss(logs.transpose(0, 1), batch.tokens, *sizes, ctc.BLANK, "none", True)
        else:
            losses = ctc.ctc_loss(logs, frames, batch.tokens, batch.counts)
        return {"loss": losses.where(batch.counts > 0, 0).sum() / batch.counts.sum().clamp(min=1)}
