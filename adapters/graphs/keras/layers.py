"""The table of Keras's layers, by the class names that a config gives."""

from ...formats.containers.checkpoint import Data
from ...ir import Value
from ...ir.formulas import arithmetic, reductions, views
from . import (
    activations,
    attention,
    dense,
    encoding,
    merges,
    norms,
    recurrent,
    reshaping,
    resizing,
    windows,
    wrappers,
)
from .call import Call, Masked, Table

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
    return call.given["inputs"] if keeps_mask(call) else inputs


def masking(call: Call, inputs: Value, mask_value: Data = 0.0) -> Masked:
    kept = reductions.any_of(arithmetic.compare("not_equal", *call.promoted(inputs, mask_value)), [-1])
    return Masked(arithmetic.where(views.unsqueeze(kept, -1), inputs, 0), kept)


_NO_EFFECT: Table = dict.fromkeys((*NOISE, *AUGMENTATIONS, *_IDENTITIES), _nothing)
LAYERS: Table = {
    **_NO_EFFECT,
    **activations.LAYERS,
    **attention.LAYERS,
    **dense.LAYERS,
    **encoding.LAYERS,
    **merges.LAYERS,
    **norms.LAYERS,
    **recurrent.LAYERS,
    **reshaping.LAYERS,
    **resizing.LAYERS,
    **windows.LAYERS,
    **wrappers.LAYERS,
    "Masking": masking,
}


def keeps_mask(call: Call) -> bool:
    """Whether it hands its input's mask on. Any other layer drops it, unless its function says otherwise."""
    if call.kind in ("Normalization", "Rescaling"):
        return not call.is_keras2
    kinds = (*NOISE, *_IDENTITIES, *activations.LAYERS, *norms.LAYERS, "Dense")
    return call.kind in kinds and call.kind != "RMSNormalization"
