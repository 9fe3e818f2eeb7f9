"""A user's own channels, measured, ray-traced or simulated elsewhere, for any system to play.

From files to a `Recording`: paths, formats/, nesting, choice, axes and loading.
From a recording to episodes: config, fitting, scenes, splits, source and simulator.
Keeping scores honest: hold_out_data, units and notices.
"""
