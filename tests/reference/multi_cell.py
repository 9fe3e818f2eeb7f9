"""A network's geometry and interference written plainly, with none of the product's code."""

import cmath
import itertools
import math

import numpy as np

from reference.traffic import make_unit_beams

TURN = cmath.exp(1j * math.pi / 3)
SHIFTS = {1: (1, 0), 3: (1, 1), 7: (2, 1), 19: (3, 2)}


def find_offset(position_m, site_m, config):
    """From the site's nearest image to the position."""
    i, j = SHIFTS[config.num_sites]
    period_m = (i + j * TURN) * config.site_distance_m
    images_m = [
        site_m + (a + b * TURN) * period_m for a, b in itertools.product(range(-3, 4), repeat=2)
    ]
    return min((position_m - image_m for image_m in images_m), key=abs)


def compute_link(position_m, site_m, sector, config):
    """The SNR without shadowing, and the degrees from boresight."""
    offset_m = find_offset(position_m, site_m, config)
    degrees = (math.degrees(cmath.phase(offset_m)) - 120 * sector + 180) % 360 - 180
    snr_db = config.snr_db - 35 * math.log10(abs(offset_m) / 178.5)
    return 10 ** ((snr_db - min(12 * (degrees / 65) ** 2, 30)) / 10), degrees


def sum_rays(rays, slot, subband_count, antenna_count):
    """(..., subbands, antennas), from the product's (..., rays) records."""
    amplitude, phase, per_antenna, per_subband, per_slot = (
        rays[name].astype(float)[..., None, None] for name in rays.dtype.names
    )
    subband, antenna = np.indices((subband_count, antenna_count))
    offset = antenna + 0.5 - 8 * math.ceil(antenna_count / 16)
    turns = phase + per_antenna * offset + per_subband * subband + per_slot * slot
    return (amplitude * np.exp(2j * np.pi * turns)).sum(axis=-3)


def compute_interference(served, estimates, channels, snrs, config):
    """(cells, users, subbands).

    served and estimates have a leading axis of cells. channels[cell, user] maps each cell whose
    actual beams the user receives to the channel from it. snrs is (cells, users, cells).
    """
    interference = np.zeros(served.shape)
    for source, b in itertools.product(range(len(served)), range(served.shape[2])):
        if not len(group := np.flatnonzero(served[source, :, b])):
            continue
        beams = make_unit_beams(estimates[source, group, b], config.precoder)
        for cell, user in zip(*np.nonzero(served[:, :, b]), strict=True):
            if cell == source:
                continue
            if source in channels[cell, user]:
                amplitudes = beams @ channels[cell, user][source][b].conj()
                interference[cell, user, b] += np.mean(np.abs(amplitudes) ** 2)
            else:
                interference[cell, user, b] += snrs[cell, user, source]
    return interference
