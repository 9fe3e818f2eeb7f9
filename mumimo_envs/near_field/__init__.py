"""The near-field XL-MIMO downlink of the hierarchical bandit paper, and its moving users."""

from mumimo_envs.core.registration import register

register("NearFieldXLMIMO-v0", f"{__name__}.system:NEAR_FIELD")
register("NearFieldTracking-v0", f"{__name__}.system:TRACKING")
