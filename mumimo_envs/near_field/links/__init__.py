"""The true channels, and what each user hears of a beam. Only the simulator holds these."""

from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.channel import ChannelModel
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.near_field.links.base import Links
from mumimo_envs.near_field.links.fixed import FixedLinks
from mumimo_envs.near_field.links.moving import MovingLinks

__all__ = ["Links", "make_links"]


def make_links(config: NearFieldConfig, model: ChannelModel, streams: Streams) -> Links:
    """Start a batch of episodes of any channel model."""
    moves = hasattr(model, "start") and hasattr(model, "move")
    return (MovingLinks if moves else FixedLinks)(config, model, streams)
