"""Predictors of the channel from its soundings. To add one, write a file and list it here."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from mumimo_envs.channels.predictors.protocol import CsiPredictor

CSI_PREDICTORS = {
    "none": "mumimo_envs.channels.predictors.hold:Hold",
    "linear": "mumimo_envs.channels.predictors.linear:LinearPredictor",
}
#: The type of a config's `csi_predictor`. A command line reads the word none as None.
PredictorOption = Annotated[Any, BeforeValidator(lambda value: "none" if value is None else value)]

__all__ = ["CSI_PREDICTORS", "CsiPredictor", "PredictorOption"]
