"""CTC's loss, on a batch of clips with their transcripts."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.sound import ctc


@dataclass(frozen=True, eq=False)
class Utterances:
    """A batch. ``tokens`` has all transcripts end to end. Its length is theirs, as its loss is."""

    inputs: tuple[Tensor, Tensor]
    tokens: Tensor
    counts: Tensor

    def __len__(self) -> int:
        return max(len(self.tokens), 1)


class Aligning(nn.Module):
    """CTC's loss for each token. A clip that a change of speed has made too short has none."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Utterances) -> dict[str, Tensor]:
        logs, frames = self.network(*batch.inputs)
        logs = logs.cpu() if logs.is_mps else logs  # which has no CTC
        tokens, sizes = batch.tokens.to(logs.device), (frames.cpu(), batch.counts.cpu())
        total = F.ctc_loss(logs.transpose(0, 1), tokens, *sizes, ctc.BLANK, "sum", True)
        return {"loss": total.to(frames.device) / len(batch)}
