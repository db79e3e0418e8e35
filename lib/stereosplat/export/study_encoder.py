"""The encoder of a study's models. `study/` takes it as an argument, since it must start without torch."""

from stereosplat.export.model_file import encode_model
from stereosplat.gaussians.spz import encode_spz
from stereosplat.study.sources import ModelEncoder

STUDY_ENCODER = ModelEncoder(encode_model, encode_spz)
