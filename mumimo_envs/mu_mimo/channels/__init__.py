"""Channel sources for the MU-MIMO simulator. To add one, write a file and list it here."""

from mumimo_envs.mu_mimo.channels.protocol import ChannelSource

CHANNEL_SOURCES = {
    "rayleigh": "mumimo_envs.mu_mimo.channels.rayleigh:Rayleigh",
    "ray-doppler": "mumimo_envs.mu_mimo.channels.ray_doppler:RayDoppler",
}

__all__ = ["CHANNEL_SOURCES", "ChannelSource"]
