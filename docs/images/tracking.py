"""Makes tracking.gif beside this file: `python docs/images/tracking.py`."""

from pathlib import Path

import gymnasium as gym
from PIL import Image

from mumimo_agents.systems.tracking.groups import Spaced
from mumimo_envs.core.streams import Episode, Streams

options = {"beam_training": "predictive", "precoder": "rzf", "min_speed_mps": 3, "max_speed_mps": 7}
env = gym.make_vec("NearFieldTracking-v0", 1, horizon=240, **options)
observation, agent, frames = env.reset(seed=3)[0], Spaced(), []
agent.reset(env.config, Streams.of([Episode(3)], "agent"))
for block in range(1, 241):
    observation = env.step(agent.act(observation))[0]
    if block % 8 == 0:
        frames.append(Image.fromarray(env.picture(0)))

# One palette for all frames keeps the file small, and the colours steady.
sample = Image.new("RGB", (frames[0].width, 3 * frames[0].height))
for place, frame in enumerate(frames[::10]):
    sample.paste(frame, (0, place * frame.height))
palette = sample.quantize(48, method=Image.Quantize.FASTOCTREE)
first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
first.save(
    Path(__file__).with_suffix(".gif"), save_all=True, append_images=rest, duration=130, loop=0
)
