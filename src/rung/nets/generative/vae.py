"""A variational autoencoder (Kingma and Welling, 2014), with dense layers and a normal prior."""

import torch
from torch import Tensor

from rung.nets.dense import DenseNet, Layout
from rung.nets.generative.model import Generative, GenerativeOutputs, per_example_noise
from rung.nets.generative.units import Units, cross_entropy
from rung.settings import Recipe

_PAIRS_OF_DRAWS, _MAX_LOG_VARIANCE, _STRIDE = 2, 20.0, 2.0


class Vae(Generative):
    """A variational autoencoder (VAE), whose decoder has the encoder's widths in reverse."""

    centre: Tensor

    def __init__(self, units: Units, recipe: Recipe) -> None:
        super().__init__()
        # Penalties listed by layer are for the whole network.
        recipe = recipe.changed(l1=0.0, l2=0.0)
        dropout = recipe.dropout[::-1] if isinstance(recipe.dropout, tuple) else recipe.dropout
        mirrored = recipe.changed(hidden=recipe.hidden[::-1], dropout=dropout)
        self.units, self.latent = units, recipe.latent
        self.encoder = DenseNet(Layout(units.width), 2 * recipe.latent, recipe)
        self.decoder = DenseNet(Layout(recipe.latent), units.width, mirrored)
        self.register_buffer("centre", units.usual(torch.zeros(0, units.width)))

    @torch.no_grad()
    def start(self, values: Tensor) -> None:
        self.centre.copy_(self.units.usual(values))

    def posterior(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log variance of q(z | x)."""
        mean, log_variance = self.encoder(values - self.centre).float().chunk(2, 1)
        return mean, log_variance.clamp(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)

    def decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes).float() + self.units.logits_of(self.centre)

    def forward(self, values: Tensor) -> Tensor:
        """Encode and decode, so that a summary of the layers has them all."""
        return self.decode(self.posterior(values)[0])

    def terms(self, values: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Each example's reconstruction cross-entropy, and its KL divergence from the prior.

        ``noise[draws, n, latent]`` is standard normal. The sum of the two is the negative ELBO.
        """
        mean, log_variance = self.posterior(values)
        codes = mean + noise * (log_variance / 2).exp()
        misses = torch.stack(
            [cross_entropy(self.units, self.decode(draw), values) for draw in codes]
        )
        return misses.mean(0), (mean.square() + log_variance.expm1() - log_variance).sum(1) / 2

    def noise(self, values: Tensor) -> tuple[Tensor, ...]:
        uniform = per_example_noise(values, _PAIRS_OF_DRAWS, self.latent)
        return (2**0.5 * (2 * uniform - 1).erfinv(),)

    def evaluate_with(self, values: Tensor, *noise: Tensor) -> GenerativeOutputs:
        (miss, divergence), (mean, _) = self.terms(values, *noise), self.posterior(values)
        return GenerativeOutputs(miss + divergence, mean, self.decode(mean))

    def sample_logits(self, count: int, steps: int | None, temperature: float) -> Tensor:
        codes = torch.randn(count, self.latent, device=self.centre.device)
        return self.decode(temperature * codes)

    @torch.no_grad()
    def filters(self) -> Tensor:
        axes = _STRIDE * torch.eye(self.latent, device=self.centre.device)
        return self.decode(axes) - self.decode(-axes)
