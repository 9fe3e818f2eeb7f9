"""What the agents know of each system. To add one, write a directory and list it here."""

from mumimo_agents.systems import mu_mimo, near_field, tracking, traffic  # noqa: F401
from mumimo_agents.systems.profile import PROFILES, Profile, get_profile, register_profile

__all__ = ["PROFILES", "Profile", "get_profile", "register_profile"]
