"""The hyperparameters of one network: how it is built and trained.

A task's own recipes replace these plain defaults.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def as_tuple(value: Any) -> Any:
    """Wrap a lone value in a tuple, for a setting that takes a list."""
    return (value,) if isinstance(value, str | int | float) else value


def _text(value: Any) -> Any:
    """Columns and classes may be numbers in Python or TOML; they are matched as text."""
    return str(value) if isinstance(value, int | float) else value


Name = Annotated[str, BeforeValidator(_text)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_tuple)]
Share = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=16384)], ...], BeforeValidator(as_tuple)]

TREES = "trees"
"""The value of the setting ``model`` in a recipe of boosted trees."""

Activation = Literal["relu", "leaky_relu", "elu", "swish", "sigmoid", "tanh"]
Init = Literal["he", "he_uniform", "xavier", "xavier_uniform", "lecun", "small", "zeros"]
Norm = Literal["none", "batch", "layer", "instance", "group"]
Loss = Literal["auto", "cross_entropy", "binary_cross_entropy", "mse", "mae", "smooth_l1"]
Optimizer = Literal["sgd", "momentum", "rmsprop", "adam", "adamw", "muon"]
Schedule = Literal[
    "constant", "inverse_time", "exponential", "inverse_sqrt", "step", "cosine", "transformer"
]


def about(default: Any, description: str) -> Any:
    """A setting's field, with its default and its text in the help and the reference."""
    return Field(default=default, description=description)


class Frozen(BaseModel):
    """The base of all settings: immutable, with no unknown key and no NaN or infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, **changes: Any) -> Self:
        """A validated copy with some fields replaced."""
        return self.model_validate(self.model_dump(exclude_unset=True) | changes)


class Network(Frozen):
    """The network"""

    model: str | None = about(None, "The architecture. The task picks one if none is named.")
    hidden: Widths = about((128, 128), "Widths of the hidden layers; `[]` gives a linear model.")
    activation: Activation = about("relu", "The hidden units' activation.")
    activation_parameter: Amount | None = about(
        None, "Leaky ReLU's slope (0.01), ELU's α (1) or swish's β (1)."
    )
    init: Init = about(
        "he",
        "Initial weights, of variance 2/n (`he`), 2/(n + outputs) (`xavier`) or 1/n (`lecun`), "
        "or of standard deviation 0.01 (`small`).",
    )
    norm: Norm = about("none", "Normalisation in each hidden layer.")
    norm_position: Literal["before", "after"] = about(
        "before", "Whether normalisation comes before or after the activation."
    )
    norm_groups: Count = about(8, "The most groups that group norm may use.")


class Optimisation(Frozen):
    """Optimisation"""

    loss: Loss = about(
        "auto",
        "`auto` is cross-entropy for classes (binary for two) and `mse` for numbers.",
    )
    smooth_l1_beta: Positive = about(1.0, "Where smooth L1 turns from a square into a line.")
    optimizer: Optimizer = about(
        "adamw", "The update rule. `muon` is for hidden matrices, with AdamW for the rest."
    )
    learning_rate: Positive | None = about(
        None, "The peak rate. Where none is known, the rate finder picks it."
    )
    momentum: Share = about(0.9, "β of `momentum`, and β₁ of Adam.")
    beta2: Share = about(0.999, "Decay of the squared gradients in Adam and RMSprop.")
    epsilon: Positive = about(1e-8, "Added to the denominator in Adam and RMSprop.")
    epochs: Positive = about(10, "Passes over the training examples; may be a fraction.")
    batch_size: Annotated[int, Field(ge=0)] = about(128, "Examples a step; 0 means all of them.")
    schedule: Schedule = about(
        "cosine",
        "With n epochs done and r = `decay_rate`: `inverse_time` is 1/(1 + rn), `exponential` "
        "(1 − r)ⁿ, `inverse_sqrt` 1/√(1 + n), and `step` (1 − r) once every `decay_every` epochs. "
        "After warm-up, `cosine` falls to zero and `transformer` as 1/√step.",
    )
    warmup: Share = about(0.05, "Share of the steps that `cosine` and `transformer` warm up for.")
    decay_rate: Amount | None = about(
        None, "r of the schedule: 1 for `inverse_time`, 0.1 for `exponential`, 0.5 for `step`."
    )
    decay_every: Positive = about(5, "Epochs between the drops of `step`.")
    clip_norm: Positive | None = about(None, "Scale the gradient down to at most this norm.")
    accumulate: Count = about(1, "Batches whose gradients are averaged into one update.")
    ema: Share = about(0.0, "Decay of a bias-corrected moving average of the weights; 0 is off.")
    precision: Literal["auto", "float32", "mixed"] = about(
        "auto", "`auto` uses mixed precision in the loop where the hardware gains from it."
    )
    engine: Literal["auto", "compiled", "stacked"] = about(
        "auto",
        "What trains small dense nets: compiled kernels on the CPU, or stacks on the device. "
        "`auto` takes the quicker, or stacks with `--device cuda`.",
    )


class Regularisation(Frozen):
    """Regularisation"""

    weight_decay: Amount = about(0.0, "Decoupled decay of the weights, with every optimiser.")
    l1: Amount | tuple[Amount, ...] = about(
        0.0, "Adds λ·Σ|w| to the loss: one λ, or one for each weight layer."
    )
    l2: Amount | tuple[Amount, ...] = about(
        0.0, "Adds λ/2·Σw² to the loss: one λ, or one for each weight layer."
    )
    dropout: Share | tuple[Share, ...] = about(
        0.0, "The share of units dropped: one share, or one for each hidden layer."
    )
    label_smoothing: Share = about(0.0, "The share of each label spread over all classes.")
    patience: Count | None = about(
        None, "Stop after this many epochs without a better dev loss, and keep the best weights."
    )
    mixup: Amount = about(0.0, "α of the Beta(α, α) that blends pairs of examples; 0 is off.")
    input_noise: Amount = about(0.0, "Standard deviation of noise added to the inputs.")
    weight_noise: Amount = about(0.0, "Standard deviation of noise added to the weights.")
    adversarial: Amount = about(
        0.0, "ε of FGSM training. The run is also scored under that perturbation."
    )


class Columns(Frozen):
    """Encoding a table's numbers"""

    soft_clip: bool = about(False, "Squash outliers with x/√(1 + (x/3)²).")
    bins: Annotated[int, Field(ge=0, le=256)] = about(
        0, "Pieces in each number's piecewise-linear encoding; 0 is none."
    )
    binning: Literal["quantile", "tree"] = about(
        "quantile", "Cut the pieces at quantiles, or where a one-column tree splits the target."
    )
    input_scale: bool = about(False, "Learn a scale for each column.")


class Trees(Frozen):
    """Boosted trees"""

    trees: Annotated[int, Field(ge=1, le=100_000)] = about(
        600, "The most rounds of boosting. A job stops once its dev loss has stopped falling."
    )
    tree_rate: Annotated[float, Field(gt=0, le=1)] = about(0.08, "The shrinkage of each tree.")
    leaves: Annotated[int, Field(ge=2, le=4096)] = about(31, "The most leaves of a tree.")
    leaf_size: Count = about(10, "The fewest examples in a leaf.")
    leaf_l2: Amount = about(1.0, "The L2 penalty on the leaves' values.")
    column_share: Fraction = about(0.6, "The share of the features that each tree may split on.")
    row_share: Fraction = about(1.0, "The share of the examples that each tree is fitted to.")
    random_splits: bool = about(False, "Try one random threshold of a feature, as extra trees do.")
    category_pairs: Annotated[int, Field(ge=0, le=120)] = about(
        0, "The most pairs of categories whose counts and mean targets are features."
    )
    tree_loss: Literal["auto", "poisson", "gamma", "tweedie", "log"] = about(
        "auto",
        "The trees' loss for numbers of 0 or more: a deviance, or the squared error of the `log`. "
        "`auto` follows `loss`. Unset, a skewed target's is chosen on dev.",
    )
    increasing: Names = about(
        (), "Columns whose rise may never lower the prediction. Only trees are then trained."
    )
    decreasing: Names = about((), "Likewise, columns whose rise may never raise it.")


class Transfer(Frozen):
    """Pretrained networks"""

    pretrained: bool | str = about(
        False,
        "Starting weights: true, false, a Hub name, a local folder, or a run of images or a `dbn`.",
    )
    frozen: bool = about(False, "Train only dense heads on the pretrained features.")


class ImageNetworks(Frozen):
    """Image networks"""

    image_size: Annotated[int, Field(ge=4, le=2048)] | None = about(
        None, "The side in pixels at which images are read; of whole scenes, the longer side."
    )
    channels: Widths = about(
        (24, 48, 64),
        "Channels of each convolution in `cnn` or over sound, or of each stage of `plain`.",
    )
    kernel: Count = about(3, "Kernel side in `cnn`.")
    stride: Count = about(1, "Stride of the convolutions in `cnn`.")
    padding: Literal["same", "valid"] = about("same", "Padding of the convolutions in `cnn`.")
    pooling: Literal["max", "mean", "overlapping"] = about("max", "Pooling between a net's stages.")
    head_pooling: Literal["auto", "mean", "max", "pyramid", "flatten"] = about(
        "auto", "How the last feature map becomes a vector; `auto` is the architecture's own way."
    )
    compound: Annotated[float, Field(ge=0, le=8)] = about(
        0.0, "φ of EfficientNet, which scales depth, width and resolution together."
    )
    test_flips: bool = about(False, "Average each prediction with that of the mirror image.")


class Augmentation(Frozen):
    """Image augmentation"""

    flip: Probability = about(0.0, "Chance of a left-right flip.")
    flip_vertical: Probability = about(0.0, "Chance of an upside-down flip.")
    rotate: Amount = about(0.0, "Largest rotation, in degrees.")
    scale: Share = about(0.0, "Largest zoom in or out, as a share.")
    shift: Share = about(0.0, "Largest shift, as a share of the side.")
    stretch: Share = about(0.0, "Largest change of aspect ratio, as a share.")
    crop: Share = about(0.0, "Largest share of the area that a random crop cuts away.")
    noise: Amount = about(0.0, "Largest standard deviation of pixel noise, with pixels in 0 to 1.")
    blur: Amount = about(0.0, "Largest standard deviation of a Gaussian blur, in pixels.")
    brightness: Share = about(0.0, "Largest change of brightness, as a share.")
    contrast: Share = about(0.0, "Largest change of contrast, as a share.")
    color: Share = about(0.0, "Largest change of saturation and of each channel, as a share.")


class SoundAugmentation(Frozen):
    """Sound augmentation"""

    noise_share: Probability = about(
        0.0, "Chance that noise is mixed in: from `noise_clips`, or else made up."
    )
    snr: tuple[float, float] = about(
        (0.0, 20.0), "The least and the most signal-to-noise ratio of that mix, in decibels."
    )
    time_shift: Annotated[float, Field(ge=0, le=10)] = about(0.0, "Largest shift, in seconds.")
    speed: Annotated[float, Field(ge=0, le=0.5)] = about(
        0.0, "Largest change of speed, and so of pitch, as a share."
    )
    time_mask: Share = about(0.0, "Largest share of a clip's time that is masked.")
    frequency_mask: Share = about(0.0, "Largest share of the mel bands that is masked.")
    equalizer: Annotated[float, Field(ge=0, le=60)] = about(
        0.0, "Largest boost or cut of a smooth random filter, in decibels."
    )


class Triplets(Frozen):
    """Learning faces"""

    margin: Positive = about(0.5, "α of the triplet loss, in squared distances of unit vectors.")
    mining: Literal["all", "semi-hard", "hard"] = about(
        "all", "Which triplets of a batch are learned from."
    )


class Sequences(Frozen):
    """Text networks"""

    embedding: Annotated[int, Field(ge=1, le=4096)] | None = about(
        None, "The width of a token's vector."
    )
    freeze_embeddings: bool = about(False, "Leave the vectors from `embeddings` as they are.")
    token_dropout: Share = about(0.0, "The share of tokens that are read as unknown in training.")
    bidirectional: bool = about(True, "Whether a recurrent encoder also reads backwards.")
    truncate: Count | None = about(
        None, "Tokens after which backpropagation through a recurrent net is cut."
    )
    attention_heads: Count = about(4, "The most heads in a Transformer's attention.")
    positions: Literal["sinusoidal", "learned", "rotary"] = about(
        "rotary", "How a Transformer knows the order of tokens."
    )
    kernels: Widths = about((3, 4, 5), "The spans of `textcnn`'s convolutions, in tokens.")
    character_width: Annotated[int, Field(ge=0, le=1024)] = about(
        128, "Features that a tagger draws from each word's characters; 0 is none."
    )


class Contexts(Frozen):
    """Word vectors"""

    window: Annotated[int, Field(ge=1, le=100)] = about(
        5, "The most words on each side that are a word's context. For `bengio`, those before it."
    )
    output: Literal["negative", "hierarchical"] = about(
        "negative", "Whether word2vec uses `negative` sampling or `hierarchical` softmax."
    )
    negatives: Annotated[int, Field(ge=1, le=100)] = about(5, "Negative samples for each word.")
    subsample: Share = about(
        0.001, "Words that make up more than about this share are skipped at times; 0 is off."
    )


class GibbsSampling(Frozen):
    """Boltzmann machines"""

    persistent: bool = about(
        True, "Whether Gibbs chains run on from step to step, or start again at each batch."
    )
    gibbs_steps: Annotated[int, Field(ge=1, le=10_000)] = about(
        1, "k of contrastive divergence: Gibbs steps for each update."
    )
    chains: Annotated[int, Field(ge=1, le=100_000)] = about(64, "How many chains persist.")


class Latents(Frozen):
    """Variational autoencoders"""

    latent: Annotated[int, Field(ge=1, le=4096)] = about(16, "The width of the code.")
    kl_weight: Amount = about(1.0, "β: the weight in training of the divergence from the prior.")
    anneal: Probability = about(0.3, "Share of the steps over which that weight rises from 0.")


class Recipe(
    Latents,
    GibbsSampling,
    Contexts,
    Sequences,
    Triplets,
    SoundAugmentation,
    Augmentation,
    ImageNetworks,
    Transfer,
    Trees,
    Columns,
    Regularisation,
    Optimisation,
    Network,
):
    """Everything that decides one network, given its examples and a seed."""

    @property
    def stops_early(self) -> bool:
        """Whether training ends once the loss on the job's watched examples has stopped falling."""
        return bool(self.patience) or self.model == TREES
