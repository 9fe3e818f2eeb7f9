"""Files as people save them give the same channels as a clean array, or say why they cannot."""

import io
import pickle
import struct
import sys
import tracemalloc
import zipfile
import zlib
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import psutil
import pytest
import scipy.sparse
from scipy.io import savemat

from recorded_support import (
    AXES,
    COMPONENTS,
    H,
    assert_replays,
    capture_error,
    make_records,
    observe_episode,
    require_h5py,
    save_hdf5,
    save_netcdf,
    save_npy,
    save_npz,
    save_v73,
)
from support import RECORDED

LOCATION = np.ones((3, 7))
WRITERS = {
    "npy": lambda p: save_npy(p, H),
    "npy, columns first": lambda p: save_npy(p, np.asfortranarray(H)),
    "npy, big-endian": lambda p: save_npy(p, H.astype(">c8")),
    "npy, integer records": lambda p: save_npy(p, make_records(H, ("I", "Q"), "i2")),
    "npz": lambda p: save_npz(p, H=H, location=LOCATION, pilots=H[0, 0], notes=np.array({})),
    "npz, int8 pair": lambda p: save_npz(p, Hi=H.imag.astype("i1"), Hr=H.real.astype("i1")),
    "v6": lambda p: savemat(p, {"location": LOCATION, "H": H}, appendmat=False),
    "v7": lambda p: savemat(p, {"H": H, "z": 1j, "s": "hi"}, appendmat=False, do_compression=True),
    "v7, single": lambda p: savemat(p, {"H": H.astype("c8")}, appendmat=False),
    "v7, struct": lambda p: savemat(p, {"run": {"fc": 3.5, "out": {"H": H}}}, appendmat=False),
    "v7.3": lambda p: save_v73(p, H=H, location=LOCATION),
    "v7.3, struct": lambda p: save_v73(p, **{"run/H": H}),
    "hdf5, group": lambda p: save_hdf5(p, **{"a/b/H": H, "a/name": "text", "a/n": 3}),
    "hdf5, RENEW": lambda p: save_hdf5(p, H_r=H.real, H_i=H.imag, se=LOCATION),
    "hdf5, half": lambda p: save_hdf5(p, re=H.real.astype("f2"), im=H.imag.astype("f2")),
    "hdf5, records": lambda p: save_hdf5(p, H=make_records(H, ("Re", "Im"), ">i2")),
    "netcdf": lambda p: save_netcdf(p, csi_real=H.real, csi_imag=H.imag, csi_available=H.real),
    "netcdf, records": lambda p: save_netcdf(p, "f4", unlimited=True, h_re=H.real, h_im=H.imag),
    "netcdf, packed": lambda p: save_netcdf(
        p,
        "i2",
        {"scale_factor": 0.5, "add_offset": 7.0},
        h_re=2 * (H.real - 7),
        h_im=2 * (H.imag - 7),
    ),
    "netcdf, unsigned": lambda p: save_netcdf(
        p,
        "b",
        {"_Unsigned": "true", "add_offset": -128.0, "missing_value": "none"},
        h_re=(H.real + 128).astype("u1").view("i1"),
        h_im=(H.imag + 128).astype("u1").view("i1"),
    ),
}


@pytest.fixture
def path(tmp_path):
    """No suffix, so nothing can depend on one."""
    return tmp_path / "mes données, jour 1"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_channels_with_no_variable_named(path, name):
    WRITERS[name](path)
    assert_replays(path)


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("npz", "H"),
        ("v7, struct", "run.out.H"),
        ("v7.3, struct", "run.H"),
        ("v7.3, struct", "/run/H"),
        ("hdf5, group", "/a/b/H"),
        ("hdf5, RENEW", "H_r, H_i"),
        ("hdf5, RENEW", ["H_r", "H_i"]),
    ],
)
def test_variables_can_be_named(path, name, variable):
    WRITERS[name](path)
    assert_replays(str(path), variable=variable)


def test_a_home_directory_path_is_expanded(path, monkeypatch):
    save_npy(path, H)
    monkeypatch.setenv("HOME", str(path.parent))
    assert_replays(f"~/{path.name}")


@pytest.mark.parametrize("axis", range(4))
def test_a_real_array_may_have_its_complex_axis_anywhere(path, axis):
    save_npz(path, iq=np.moveaxis(COMPONENTS, 0, axis).astype("i2"), xy=np.ones((9, 2)))
    names = AXES.split(",")
    assert_replays(path, axes=[*names[:axis], "complex", *names[axis:]])


def test_the_most_negative_integer_keeps_its_size():
    components = np.full((2, 1, 1, 1), -32768, dtype=np.int16)
    assert observe_episode(
        components, "complex," + AXES, tx_snr_db=-60, horizon=1
    ) == pytest.approx(-32.768 - 32.768j)


@pytest.mark.parametrize("save", [savemat, lambda p, v: save_v73(p, **v)])
def test_matlab_axes_are_as_shown_and_may_name_a_dropped_trailing_axis(tmp_path, save):
    path = tmp_path / "h.mat"
    save(path, {"H": H.T, "one": H[0].T})
    assert "(4, 3, 5)" in capture_error(path, None, variable="H")
    assert_replays(path, variable="H", axes="antenna,user,time")
    assert_replays(path, H[:1], variable="one", axes="antenna,user,time", horizon=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "scale"), [("c8", 1e-30), ("c8", 1e30), ("c16", 1e-200)])
def test_the_unit_of_the_gains_does_not_matter(dtype, scale):
    assert_replays((H * scale).astype(dtype))


def write_hdf5_with_hole(path, dtype, **keywords):
    with require_h5py().File(path, "w") as file:
        for name, component in zip(("H_r", "H_i"), COMPONENTS, strict=True):
            dataset = file.create_dataset(name, H.shape, dtype, chunks=(5, 1, 4), **keywords)
            dataset[:, 0], dataset[:, 2] = component[:, 0], component[:, 2]


def write_netcdf4_with_marker(path):
    save_hdf5(path, H_r=insert_marker(-999.9).astype("f4"), H_i=H.imag.astype("f4"))
    with require_h5py().File(path, "a") as file:
        file["H_r"].attrs["missing_value"] = [-1e9, -999.9]


def insert_marker(marker, component=H.real):
    component = component.copy()
    component[3, 1, 2] = marker
    return component


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "write",
    [
        lambda p: save_npz(p, H_r=insert_marker(np.nan), H_i=H.imag),
        lambda p: save_npz(p, H_r=insert_marker(-np.inf), H_i=H.imag),
        lambda p: write_hdf5_with_hole(p, "i2", fillvalue=-32767),
        lambda p: write_hdf5_with_hole(p, "f4", fillvalue=np.nan),
        write_netcdf4_with_marker,
        lambda p: save_netcdf(
            p, "i2", {"_FillValue": np.int16(-999)}, r=insert_marker(-999), i=H.imag
        ),
        lambda p: save_netcdf(p, "f4", r=insert_marker(9.969209968386869e36), i=H.imag),
    ],
)
def test_a_user_with_a_missing_value_is_left_out(path, write):
    write(path)
    assert_replays(path, H[:, [0, 2]])


def save_packed(path, stored, **attributes):
    with require_h5py().File(path, "w") as file:
        file.create_dataset("H", data=stored).attrs.update(attributes)


IQ = ("I", "Q")


@pytest.mark.parametrize(
    ("stored", "attributes"),
    [
        (make_records(2 * (H - 7 - 7j), IQ, "i2"), {"scale_factor": 0.5, "add_offset": 7}),
        (make_records(H + 128 + 128j, IQ, "u1"), {"add_offset": -128}),
        (
            make_records(H + 128 + 128j, IQ, "u1").view([("I", "i1"), ("Q", "i1")]),
            {"add_offset": -128, "_Unsigned": "True"},
        ),
        (H - 7 - 7j, {"add_offset": 7.0}),
        (H - 7 - 2j, {"add_offset": 7 + 2j}),
        (make_records(H.real - 7 + 4j * H.imag), {"add_offset": [7, 0], "scale_factor": [1, 0.25]}),
    ],
)
def test_packing_applies_to_both_parts_of_a_sample(path, stored, attributes):
    save_packed(path, stored, **attributes)
    assert_replays(path)


@pytest.mark.parametrize("form", [np.array, lambda h: make_records(h, IQ, "i2")])
@pytest.mark.parametrize("key", ["_FillValue", "missing_value"])
def test_a_marker_in_either_part_of_a_sample_is_missing(path, form, key):
    for stored in (insert_marker(-999) + 1j * H.imag, H.real + 1j * insert_marker(-999, H.imag)):
        save_packed(path, form(stored), **{key: -999})
        assert_replays(path, H[:, [0, 2]])


def test_packing_with_a_value_for_each_antenna_is_refused(path):
    save_packed(path, H, scale_factor=[1, 2, 3, 4])
    assert "scale_factor must be one real number" in capture_error(path)


def test_masked_values_are_missing_and_an_undeclared_marker_is_refused():
    assert_replays(np.ma.masked_array(H, np.isnan(insert_marker(np.nan))), H[:, [0, 2]])
    assert "write NaN" in capture_error(insert_marker(1e36) + 1j * H.imag)


def test_what_matlab_holds_beside_plain_arrays_is_listed(path):
    cell = np.empty((1, 2), dtype=object)
    cell[0] = [H, H]
    users = np.array([[(H,), (H,)]], dtype=[("H", object)])
    sparse = scipy.sparse.csc_array(H[0])
    savemat(path, {"c": cell, "u": users, "s": sparse, "in": {"s": sparse}}, appendmat=False)
    message = capture_error(path)
    for line in ("c (1, 2) cell array", "u (1, 2) struct array", " s (3, 4) sparse", "in.s (3, 4)"):
        assert line in message
    assert "u.H (2, 5, 3, 4) complex" in message
    assert "s gives no numbers (sparse: save full()" in capture_error(path, variable="s")


def test_a_matlab_string_does_not_hide_the_other_variables(path):
    savemat(path, {"H": H}, appendmat=False)
    plain = path.read_bytes()

    def pack_element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    names = b"".join(pack_element(1, text) for text in (b"label", b"MCOS", b"string"))
    opaque = pack_element(
        14, pack_element(6, struct.pack("<II", 17, 0)) + names + pack_element(14, b"")
    )
    path.write_bytes(plain[:128] + opaque + plain[128:])
    assert_replays(path)


def test_a_v73_workspace_with_no_channel_lists_what_it_holds(path):
    def extra(file):
        file["#refs#/a"] = np.ones((2, 2))
        file["cell"] = np.array([[file["#refs#/a"].ref]], dtype=require_h5py().ref_dtype)
        file["p/name"], file["none"] = np.ones((6, 1), "u2"), np.zeros(2, "u8")
        file["sp/jc"], file["sp/data"] = np.zeros(5, "u8"), make_records(H[0])
        for key, kind in (("cell", "cell"), ("p/name", "char"), ("none", "double")):
            file[key].attrs["MATLAB_class"] = np.bytes_(kind)
        file["sp"].attrs["MATLAB_sparse"], file["none"].attrs["MATLAB_empty"] = 9, 1

    save_v73(path, extra, rsrp=LOCATION, sinr=LOCATION)
    message, *lines = capture_error(path).splitlines()
    assert "no variable looks like a channel" in message
    assert [line.split(":")[0].strip() for line in lines] == [
        "sp (9, 4) sparse",
        "rsrp (3, 7) real",
        "sinr (3, 7) real",
        "p.name (1, 6) text",
        "cell (1, 2, 2) real",
        "cell (1, 1) cell array",
        "none (0,) empty",
    ]


HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@pytest.mark.parametrize(
    "user_block", [b"", b"MATLAB 7.3 MAT-file".ljust(512), bytes(2048)], ids=["h5", "mat", "offset"]
)
def test_without_h5py_only_an_hdf5_file_is_refused(path, user_block, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    path.write_bytes(user_block + HDF5_SIGNATURE + bytes(100))
    message = capture_error(path)
    assert str(path) in message and "pip install h5py" in message
    path.write_bytes(bytes(3000))
    assert "not in a known format" in capture_error(path)
    WRITERS["v7"](path)
    assert_replays(path)


def test_hdf5_never_reads_another_file(path, tmp_path):
    h5py = require_h5py()
    other, raw = tmp_path / "other.h5", tmp_path / "raw.bin"
    save_hdf5(other, H=H)
    H.tofile(raw)
    layout = h5py.VirtualLayout(H.shape, H.dtype)
    layout[...] = h5py.VirtualSource(str(other), "H", H.shape)
    with h5py.File(path, "w") as file:
        file["far"], file["soft"] = h5py.ExternalLink(str(other), "H"), h5py.SoftLink("/far")
        file["loop"] = file["/"]
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", H.shape, H.dtype, external=[(str(raw), 0, H.nbytes)])
        file.create_dataset("zstd", H.shape, H.dtype, compression=32015, allow_unknown_filter=True)
    reasons = {"far": "open that file", "soft": "link to /far", "zstd": "HDF5 filter 32015"}
    for variable, reason in (reasons | dict.fromkeys(["virtual", "raw"], "other files")).items():
        assert reason in capture_error(path, variable=variable).splitlines()[0]


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        (None, "2 variables could be the channel"),
        ("h", "no variable 'h'"),
        ("x", "x is real"),
        ("x,y", "same shape"),
        ("x,x", "two different"),
        ("H,x", "must be real"),
        ("empty", "empty gives no numbers"),
        ("flags", "bool"),
    ],
)
def test_a_wrong_variable_lists_the_variables_and_shapes(path, variable, cause):
    save_npz(path, H=H, G=H, x=H.real, y=LOCATION, empty=H[:0, 0], flags=H.real > 0)
    message = capture_error(path, variable=variable)
    assert cause in message and "H (5, 3, 4) complex" in message and "y (3, 7) real" in message


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["npy", "npz", "v6", "v7", "v7, struct", "v7.3", "netcdf"])
def test_a_file_cut_anywhere_is_refused(path, name):
    WRITERS[name](path)
    whole = path.read_bytes()
    for length in np.linspace(0, len(whole) - 9, 23, dtype=int):
        path.write_bytes(whole[:length])
        message = capture_error(path)
        assert str(path) in message and ("truncated" in message or length < 128)
    if name not in ("npz", "v7.3", "v7, struct"):  # Those cannot be opened without their end.
        assert "(5, 3, 4)" in message


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(path, tmp_path):
    trap = Trap(tmp_path / "ran")
    save_npy(path, np.array([trap]))
    assert "objects, which are never loaded" in capture_error(path)
    save_npz(path, H=np.array([trap]))
    assert "objects, which are never loaded" in capture_error(path, variable="H")
    path.write_bytes(pickle.dumps(trap))
    assert "Pickles are never loaded" in capture_error(path)
    assert not trap.path.exists()


def test_paths_that_hold_no_data_say_so(path):
    assert "names no file" in capture_error(path)
    assert "names no file" in capture_error("x" * 5000)
    assert "is a directory" in capture_error(path.parent)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in capture_error(path)


HUGE = (100_000, 10_000, 1_000)


def write_huge_npz(path):
    header = io.BytesIO()
    fields = {"descr": "<c8", "fortran_order": False, "shape": HUGE}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("H.npy", header.getvalue())


def write_huge_hdf5(path):
    with require_h5py().File(path, "w") as file:
        file.create_dataset("H", HUGE, "c8", compression="gzip")


def write_huge_mat(path):
    savemat(path, {"H": H}, appendmat=False)
    plain = path.read_bytes().replace(struct.pack("<3i", *H.shape), struct.pack("<3i", *HUGE))
    packed = zlib.compress(plain[128:])
    path.write_bytes(plain[:128] + struct.pack("<II", 15, len(packed)) + packed)


@pytest.mark.parametrize("write", [write_huge_npz, write_huge_hdf5, write_huge_mat])
def test_a_small_file_that_declares_a_huge_array_is_refused_unread(path, write):
    write(path)
    assert f"of shape {HUGE}, would need about" in capture_error(path)


def test_a_huge_view_is_refused_before_it_is_copied():
    assert "would need about" in capture_error(np.broadcast_to(1j, HUGE))


@pytest.mark.parametrize(
    "write",
    [
        save_npy,
        lambda p, h: savemat(p, {"H": h}, appendmat=False),
        lambda p, h: save_v73(p, H=h),
        lambda p, h: save_netcdf(p, "i2", {"scale_factor": 0.5}, r=h.real, i=h.imag),
    ],
)
def test_the_memory_estimate_is_between_the_real_peak_and_three_times_it(path, write, monkeypatch):
    big = np.tile(H, (40, 30, 8))
    write(path, big)
    observe_episode(H)  # Imports and compilation are not part of the peak.
    tracemalloc.start()
    gym.make(RECORDED, channels=path, axes=AXES)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    memory = SimpleNamespace(available=0.95 * peak)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert "would need about" in capture_error(path, "user,time,antenna")
    memory.available = 3 * peak
    gym.make(RECORDED, channels=path, axes="user,time,antenna")
