"""The options that every recorded environment has.

Simulated environments import this file too, so the readers are imported only when needed.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field

from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.options import NOT_APPLICABLE, Count, Decibels, Natural, options

#: The default of a field that is filled in from the recording.
FROM_RECORDING: Any = None
#: The `info` keys that tell the harness which episodes are separate evidence. No agent sees them.
UNIT_KEYS = ("independent_unit", "unit_correlation")


def _join_names(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _validate_unset(value: Any) -> None:
    if value is not None:
        raise ValueError("It shapes simulated channels and has no effect on a recording")


#: Names separated by commas, or a list of them.
Names = Annotated[str | None, BeforeValidator(_join_names)]
#: The type of an inherited option that a recording has no use for.
Simulated = Annotated[Any, AfterValidator(_validate_unset), NOT_APPLICABLE]


@options
class RecordingOptions(SystemConfig):
    """List it before a system's config among the bases of that system's recorded config.

    A config with a field `num_subbands` gets its subbands from the `subcarrier` axis.
    """

    #: The simulated config, whose sizes and SNR are the defaults where the recording allows.
    default_config: ClassVar[SystemConfig]

    #: An array, a file, or a directory, pattern or list of files.
    channels: Any
    #: What to read from the file. None: the only variable that can be meant.
    variable: Names = None
    #: A name for each axis, such as `time,user,antenna`. It is required.
    axes: Names = None
    #: Transmit power over noise power. It keeps absolute gains, in place of `snr_db`.
    tx_snr_db: Annotated[float, Field(ge=-400, le=400)] | None = None
    #: The axes that are cut into the three splits, or `off`. None: the first that fits.
    split_by: Names = None
    #: Where the validation and test parts begin on each. None: near 60% and 80%.
    split_at: tuple[Natural, ...] | None = None
    #: A digest of the channels. If it is given, other data is refused.
    checksum: str | None = None

    #: With more in the file, each episode draws its users.
    num_users: Count = FROM_RECORDING
    #: It comes from the file.
    num_antennas: Count = FROM_RECORDING
    #: The median user's per-antenna SNR.
    snr_db: Decibels = FROM_RECORDING
    #: At most the length of the time axis.
    horizon: Count = FROM_RECORDING
    #: It cannot be changed.
    channel_model: Any = "recorded"

    def resolved(self) -> Self:
        """With the recording's sizes, checksum and split filled in."""
        from mumimo_envs.channels.recorded.fitting import fit_recording

        return fit_recording(self).config

    def held_out_options(
        self, trained_on: Sequence[Mapping[str, Any]], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The runs' own split, if this config's test part holds anything that they saw."""
        from mumimo_envs.channels.recorded.held_out import held_out_options

        return held_out_options(self, trained_on, given)

    def shortened(self, horizon: int) -> dict[str, Any]:
        """Shorter episodes would move the cuts, so this fixes them."""
        from mumimo_envs.channels.recorded.fitting import split_options

        return {**super().shortened(horizon), **split_options(self)}

    def find_mismatches(self, steps: int) -> dict[str, str]:
        """Why a system's own options do not suit a recording of so many time steps, by option."""
        return {}
