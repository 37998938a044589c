"""The table of Keras's layers, by the class names that a config gives."""

from ...formats.containers.checkpoint import Data
from ..flow import arithmetic, views
from ..flow.flow import Flow
from . import activations, attention, dense, formulas, merges, norms, recurrent, reshaping, windows
from .call import Call, Table

NOISE = (
    "AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise", "SpatialDropout1D", "SpatialDropout2D",
    "SpatialDropout3D",
)  # fmt: skip
AUGMENTATIONS = (
    "AugMix", "CutMix", "MixUp", "RandAugment", "RandomBrightness", "RandomColorDegeneration",
    "RandomColorJitter", "RandomContrast", "RandomElasticTransform", "RandomErasing", "RandomFlip",
    "RandomGaussianBlur", "RandomGrayscale", "RandomHeight", "RandomHue", "RandomInvert", "RandomPerspective",
    "RandomPosterization", "RandomRotation", "RandomSaturation", "RandomSharpness", "RandomShear",
    "RandomTranslation", "RandomWidth", "RandomZoom", "Solarization",
)  # fmt: skip
_IDENTITIES = ("ActivityRegularization", "Identity", "InputLayer")


def _nothing(call: Call, inputs: Data, **for_training: Data) -> Data:
    return inputs


def masking(call: Call, inputs: Flow, mask_value: Data = 0.0) -> Flow:
    g = call.g
    kept = formulas.any_of(g, arithmetic.compare(g, "not_equal", inputs, call.tensor(mask_value)), [-1])
    return call.masked(arithmetic.where(g, views.unsqueeze(g, kept, -1), inputs, 0.0), kept)


_NO_EFFECT: Table = dict.fromkeys((*NOISE, *AUGMENTATIONS, *_IDENTITIES), _nothing)
LAYERS: Table = {
    **_NO_EFFECT,
    **activations.LAYERS,
    **attention.LAYERS,
    **dense.LAYERS,
    **merges.LAYERS,
    **norms.LAYERS,
    **recurrent.LAYERS,
    **reshaping.LAYERS,
    **windows.LAYERS,
    "Masking": masking,
}


def keeps_mask(call: Call) -> bool:
    """Whether it hands its input's mask on. Any other layer drops it, unless its function says otherwise."""
    if call.kind in ("Normalization", "Rescaling"):
        return not call.is_keras2
    kinds = (*NOISE, *_IDENTITIES, *activations.LAYERS, *norms.LAYERS, "Dense")
    return call.kind in kinds and call.kind != "RMSNormalization"
