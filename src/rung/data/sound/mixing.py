"""A whole batch of sounds made at once, on the device where their clips lie end to end.

It does in bulk what ``augment_waveform`` does to one clip. Positions are fixed-point integers,
since float32 cannot tell the samples of a long recording apart.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

FRACTION_BITS = 20


@dataclass(frozen=True, eq=False)
class Segments:
    """For each of n sounds, k stretches of clips in order of time, which do not overlap.

    ``places`` is int64 [n, k, 6]: a segment's start and length in its sound; its clip's offset and
    length in the source; and, in fixed point, its first position in the clip and its speed. A
    segment that outlasts its clip goes on from the clip's beginning. ``gains`` is [n, k].
    """

    places: Tensor
    gains: Tensor


def render(source: Tensor, segments: Segments, length: int) -> Tensor:
    """[n, length]: the segments, resampled by linear interpolation, with silence between them."""
    places, gains = segments.places, segments.gains
    now = torch.arange(length, device=source.device)
    if places.shape[1] > 1:
        current = ((places[:, None, :, 0] <= now[:, None]).sum(2) - 1).clamp(min=0)
        places, gains = places.take_along_dim(current[..., None], 1), gains.gather(1, current)
    start, count, offset, size, first, speed = places.unbind(2)
    since = now - start
    position = first + since * speed
    before = (position >> FRACTION_BITS) % size
    share = (position & ((1 << FRACTION_BITS) - 1)) / (1 << FRACTION_BITS)
    samples = source[offset + before].lerp(source[offset + (before + 1) % size], share)
    return samples * gains * ((since >= 0) & (since < count))


def mix(source: Tensor, voices: Segments, noise: Segments, length: int) -> Tensor:
    """The voices over one segment of noise each, whose gain is its root mean square."""
    background = render(source, Segments(noise.places, torch.ones_like(noise.gains)), length)
    power = background.square().sum(1, keepdim=True) / noise.places[..., 1].clamp(min=1)
    return render(source, voices, length) + background * (
        noise.gains / power.clamp(min=1e-12).sqrt()
    )
