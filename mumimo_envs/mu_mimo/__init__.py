"""The uplink MU-MIMO cell of the Conformer scheduling paper."""

from mumimo_envs.core.registration import register

register("RayleighMUMIMO-v0", f"{__name__}.system:MU_MIMO", channel_model="rayleigh")
register("RayDopplerMUMIMO-v0", f"{__name__}.system:MU_MIMO", channel_model="ray-doppler")
register("RecordedMUMIMO-v0", f"{__name__}.system:RECORDED_MU_MIMO")
