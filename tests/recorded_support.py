"""Writing channel files as other programs do, and playing them back."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.io import netcdf_file

from mumimo_envs.arrays import as_complex
from mumimo_envs.errors import MumimoError
from support import RECORDED

AXES = "time,user,antenna"
# Whole numbers, which every type under test holds exactly. No two axes have the same length.
COMPONENTS = np.random.default_rng(0).integers(-100, 100, (2, 5, 3, 4))
H = COMPONENTS[0] + 1j * COMPONENTS[1]


def observe_episode(channels, axes=AXES, **options):
    """The (time, users, antennas) channels of one episode."""
    env = gym.make(RECORDED, channels=channels, axes=axes, disable_env_checker=True, **options)
    config = env.unwrapped.config
    observed = [env.reset(seed=0)[0]["channel"]]
    observed += [
        env.step(np.zeros(config.num_users))[0]["channel"] for _ in range(config.horizon - 1)
    ]
    return as_complex(np.array(observed))


def assert_replays(channels, expected=H, **options):
    gains = np.mean(np.abs(expected) ** 2, axis=(0, 2))
    median = np.median(gains[gains > 0])
    observed = observe_episode(channels, snr_db=0, **options)
    assert observed.shape == expected.shape
    np.testing.assert_allclose(observed, expected / np.sqrt(median), rtol=1e-5, atol=1e-6)


def capture_error(channels, axes=AXES, **options):
    with pytest.raises(MumimoError) as caught:
        gym.make(RECORDED, channels=channels, axes=axes, **options)
    return str(caught.value)


def make_records(values, names=("real", "imag"), dtype="f8"):
    return np.rec.fromarrays([values.real, values.imag], dtype=[(n, dtype) for n in names])


def require_h5py():
    """Return h5py, or skip the calling test if it is not installed."""
    return pytest.importorskip("h5py")


def save_hdf5(path, **datasets):
    with require_h5py().File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values


def save_v73(path, extra=None, **variables):
    """As MATLAB does: a 512-byte header, reversed axes, and complex numbers as records."""
    with require_h5py().File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            stored = make_records(values.T) if np.iscomplexobj(values) else values.T
            dataset = file.create_dataset(name, data=stored, compression="gzip")
            dataset.attrs["MATLAB_class"] = np.bytes_("double")
        if extra:
            extra(file)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_netcdf(path, dtype="f8", attributes=(), unlimited=False, **variables):
    with netcdf_file(path, "w") as file:
        shape = next(iter(variables.values())).shape
        names = [f"d{axis}" for axis in range(len(shape))]
        for name, length in zip(names, shape, strict=True):
            file.createDimension(name, None if unlimited and name == "d0" else length)
        for name, values in variables.items():
            variable = file.createVariable(name, dtype, names)
            variable[:] = values
            for key, value in dict(attributes).items():
                setattr(variable, key, value)


def save_npy(path, values):
    with path.open("wb") as file:
        np.save(file, values)


def save_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
