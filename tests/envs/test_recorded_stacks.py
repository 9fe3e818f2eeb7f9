"""Channels that come in pieces: MATLAB cells and structs, lists of variables, and sets of files."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.io import savemat

from mumimo_envs.channels.recorded.paths import find_matching_files
from mumimo_envs.core.json_data import serialize_fields
from recorded_support import (
    AXES,
    H,
    assert_replays,
    capture_error,
    make_records,
    observe_episode,
    require_h5py,
    save_npz,
    save_v73,
)
from support import RECORDED

USERS = [H[:, user] for user in range(3)]  # Each is (time, antenna).
BY_USER = "user,time,antenna"


def make_cell(*items, shape=None):
    """A MATLAB cell, filled down its columns. A dict stands for a struct."""
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape or (1, -1), order="F")


def make_structs(field, *items):
    return np.array([[(item,) for item in items]], dtype=[(field, object)])


def save_nested_v73(path, variables):
    """Elements go under #refs#. A struct array has a dataset of references for each field."""
    numbers = itertools.count()

    def make_references(file, values):
        stored = [put(file, f"#refs#/{next(numbers)}", value).ref for value in values.T.flat]
        return np.array(stored, dtype=require_h5py().ref_dtype).reshape(values.T.shape)

    def put(file, key, value):
        if isinstance(value, dict):
            kind = "struct"
            for field, item in value.items():
                put(file, f"{key}/{field}", item)
        elif value.dtype.names:
            kind = "struct"
            for field in value.dtype.names:
                file[f"{key}/{field}"] = make_references(file, value[field])
        elif value.dtype == object:
            kind, file[key] = "cell", make_references(file, value)
        else:
            kind, file[key] = "double", make_records(value.T) if np.iscomplexobj(value) else value.T
        file[key].attrs["MATLAB_class"] = np.bytes_(kind)
        return file[key]

    save_v73(path, lambda file: [put(file, *item) for item in variables.items()])


@pytest.fixture(params=["v7", "v7.3"])
def mat(request, tmp_path):
    def save(**variables):
        path = tmp_path / "h.mat"
        if request.param == "v7":
            savemat(path, variables, do_compression=True)
        else:
            save_nested_v73(path, variables)
        return path

    return save


@pytest.mark.parametrize("shape", [(1, 3), (3, 1)])
@pytest.mark.parametrize("variable", [None, "H", "H{:}", "H{1},H{2}, H{3}"])
def test_a_cell_of_equal_matrices_stacks_into_a_first_axis(mat, shape, variable):
    path = mat(H=make_cell(*USERS, shape=shape), pilot=np.array([[1j]]))
    assert_replays(path, variable=variable, axes=BY_USER)


def test_a_grid_of_cells_gives_two_axes_and_is_indexed_as_in_matlab(mat):
    path = mat(
        C=make_cell(*(H[t, user, None] for user in range(3) for t in range(5)), shape=(5, 3))
    )
    assert_replays(path)
    for variable in ("C{2,3}", "C{12}", "C{ 2, 3 }"):
        assert_replays(path, H[1:2, 2:], variable=variable, axes="user,antenna", horizon=1)


def test_cells_of_different_sizes_are_read_one_at_a_time(mat):
    path = mat(H=make_cell(H[:2], H))
    assert_replays(path, variable="H{2}")
    for variable in (None, "H"):
        message = capture_error(path, variable=variable)
        assert "H{2} has shape (5, 3, 4) and H{1} has (2, 3, 4)" in message
        assert 'variable="H{1}"' in message


def make_deepmimo(channels):
    users = [{"channel": h[None], "loc": np.ones((1, 3))} for h in channels]
    return {"user": make_cell(*users), "loc": np.ones((1, 3))}


def test_deepmimo_nests_users_in_stations(mat):
    # MATLAB saves the zeros of a user with no paths as real.
    expected = H * np.array([0, 1, 1])[:, None]
    first = make_deepmimo([np.zeros((5, 4)), *USERS[1:]])
    path = mat(DeepMIMO_dataset=make_cell(first, make_deepmimo([2 * h.conj() for h in USERS])))
    axes = "user,rx,time,antenna"
    assert_replays(path, expected, variable="DeepMIMO_dataset{1}.user.channel", axes=axes)
    assert_replays(path, H.conj(), variable="DeepMIMO_dataset{2}.user.channel", axes=BY_USER)
    one = {"variable": "DeepMIMO_dataset{1}.user{3}.channel", "axes": "time,antenna"}
    assert_replays(path, H[:, 2:], **one)
    assert "DeepMIMO_dataset.user.channel in" in capture_error(path, None)
    assert "is (2, 3, 1, 5, 4)" in capture_error(path, None)


def test_struct_arrays_stack_and_cells_may_lie_inside_a_struct(mat):
    path = mat(u=make_structs("H", *USERS), run={"out": make_cell(*USERS)})
    assert_replays(path, variable="u.H", axes=BY_USER)
    assert_replays(path, variable="run.out", axes=BY_USER)
    assert_replays(path, H[:, 1:2], variable="u(2).H", axes="time,antenna")


def test_a_plain_matrix_is_preferred_to_a_cell(mat):
    assert_replays(mat(H=H, others=make_cell(H, H)))


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("D{0}.H", "counts from 1"),
        ("D{3}.H", "has no element {3}"),
        ("D{x}.H", "has no element {x}"),
        ("D{1,1,1}.H", "has no element"),
        ("D{1}", "Name one of its fields: H"),
        ("D{1}.h", "Name one of its fields: H"),
        ("D{1}.H{2}", "D{1}.H is no cell or struct"),
        ("D[1].H", "cannot follow '[1].H'"),
        ("DD", "no variable 'DD'"),
    ],
)
def test_a_wrong_path_says_where_it_went_wrong_and_lists_the_right_one(mat, variable, cause):
    message = capture_error(mat(D=make_cell({"H": H}, {"H": H})), variable=variable)
    assert cause in message and "D.H (2, 5, 3, 4) complex" in message


def test_one_variable_for_each_user(mat, tmp_path):
    path = mat(h1=USERS[0], h2=USERS[1], h3=USERS[2], short=USERS[0][:2])
    assert_replays(path, H[:, :2], variable="h1,h2", axes=BY_USER)
    assert_replays(path, H[:, ::-1], variable=["h3", "h2", "h1"], axes=BY_USER)
    assert "short has shape (2, 4)" in capture_error(path, variable="h1,short")
    save_npz(tmp_path / "iq", **{f"u{i}": np.array([h.real, h.imag]) for i, h in enumerate(USERS)})
    assert_replays(tmp_path / "iq", H[:, :2], variable="u0,u1", axes="user,complex,time,antenna")


SNAPSHOTS = np.concatenate([H, 2 * H.conj(), -H[:2]])  # Twelve, so Snap_10 must follow Snap_9.


def format_snapshot_names(*components):
    return ",".join(
        f"Snap_{t}/coeff_{component}" for t in range(len(SNAPSHOTS)) for component in components
    )


@pytest.fixture
def snapshot_pairs(mat):
    """As QuaDRiGa saves snapshots."""
    groups = [{"coeff_re": h.real, "coeff_im": h.imag, "delay": abs(h)} for h in SNAPSHOTS]
    return mat(**{f"Snap_{t}": group for t, group in enumerate(groups)})


def assert_config_reloads(path, variable):
    config = gym.make(RECORDED, channels=path, axes=AXES, variable=variable).unwrapped.config
    assert gym.make(RECORDED, **serialize_fields(config)).unwrapped.config == config


def test_pairs_of_real_variables_stack(snapshot_pairs):
    for variable in (
        format_snapshot_names("re", "im"),
        format_snapshot_names("im", "re"),
        f"{format_snapshot_names('re')},{format_snapshot_names('im')}",
        "Snap_*/coeff",
        "Snap_*.coeff_*",
        "Snap_*/coeff_re,Snap_*/coeff_im",
    ):
        assert_replays(snapshot_pairs, SNAPSHOTS, variable=variable)
        assert_config_reloads(snapshot_pairs, variable)


def test_real_variables_that_are_not_pairs_are_refused(snapshot_pairs):
    for variable in ("Snap_*/coeff_re", "Snap_1?/coeff_re", format_snapshot_names("re"), "Snap_*"):
        assert "stack in pairs" in capture_error(snapshot_pairs, variable=variable)
    assert "no variable matches" in capture_error(snapshot_pairs, variable="Shot_*/coeff")


def test_a_pattern_stacks_complex_variables_in_natural_order(mat):
    path = mat(**{f"Snap_{t}": {"coeff": h} for t, h in enumerate(SNAPSHOTS)})
    assert_replays(path, SNAPSHOTS, variable="Snap_*/coeff")
    assert_replays(path, SNAPSHOTS[:1], variable="Snap_0*/coeff", horizon=1)
    assert_config_reloads(path, "Snap_*/coeff")


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Three users whose files sort wrongly as text, among the clutter of a real directory."""
    directory = tmp_path / "day [1]"
    directory.mkdir()
    np.save(directory / "user2.npy", USERS[0])
    savemat(directory / "User10.mat", {"h10": USERS[1]})
    savemat(directory / "user11.mat", {"h11": USERS[2]}, do_compression=True)
    for clutter in ("README.md", "._user2.npy", "Thumbs.db"):
        (directory / clutter).write_text("notes")
    monkeypatch.chdir(directory)
    return directory


@pytest.mark.parametrize(
    "source",
    [
        ".",
        "../day [1]/",
        "?ser*",
        ["User10.mat", "user11.mat", "user2.npy"],
        ("*.mat", "user2.npy"),
        "user2.npy, User10.mat,user11.mat",
    ],
)
def test_files_stack_in_natural_order_and_the_config_finds_them_again(
    directory, source, monkeypatch
):
    assert_replays(source, axes=BY_USER)
    if isinstance(source, str):
        assert [p.name for p in find_matching_files(source)] == [
            "user2.npy",
            "User10.mat",
            "user11.mat",
        ]
    config = gym.make(RECORDED, channels=source, axes=BY_USER).unwrapped.config
    monkeypatch.chdir(directory.parent)
    assert gym.make(RECORDED, **serialize_fields(config)).unwrapped.config == config


def test_a_directory_is_read_again_when_a_file_comes_or_changes(directory):
    assert_replays(directory, axes=BY_USER)
    np.save(directory / "user1.npy", -USERS[0])
    assert_replays(directory, np.concatenate([-H[:, :1], H], axis=1), axes=BY_USER)
    np.save(directory / "user1.npy", USERS[1])
    assert_replays(directory, H[:, [1, 0, 1, 2]], axes=BY_USER)


def test_files_may_each_hold_a_pair_of_parts(tmp_path):
    for step, h in enumerate(H):
        save_npz(tmp_path / f"{step}.npz", H_r=h.real, H_i=h.imag)
    assert_replays(tmp_path)
    np.save(tmp_path / "5.npy", H[0])
    assert "Only some of" in capture_error(tmp_path)


def test_the_file_that_does_not_fit_is_named(directory):
    assert "user2.npy 2 times" in capture_error(["user2.npy", "*.npy"])
    assert "'user3.npy' names no file" in capture_error("user2.npy,user3.npy")
    assert "names no file" in capture_error("*.h5")
    assert find_matching_files("zf") == find_matching_files("") == find_matching_files("a\0") == []
    np.save("user3.npy", USERS[0][:2])
    assert "user3.npy has shape (2, 4)" in capture_error(directory, BY_USER)
    np.save("user3.npy", USERS[0])
    (directory / "user3.npy").write_bytes((directory / "user3.npy").read_bytes()[:-9])
    assert "user3.npy is truncated" in capture_error(directory, BY_USER)
    savemat("params.mat", {"fc": 3.5})
    message = capture_error(directory, BY_USER)
    assert "params.mat" in message and "give a pattern" in message


def run_conversion(path):
    """Run the line that the error gives, and return the file that it writes."""
    exec(capture_error(path).splitlines()[-1], {})
    return f"{path}.npy"


def test_a_torch_file_gives_the_line_that_converts_it(tmp_path):
    path = tmp_path / "Ann's \\n.pt"
    tensor = torch.tensor(H.conj(), requires_grad=True).conj()
    torch.save(tensor, path)
    assert_replays(run_conversion(path))
    torch.save(tensor, path, _use_new_zipfile_serialization=False)
    assert "before version 1.6" in capture_error(path)


@pytest.mark.parametrize(
    "text",
    [
        "1+2i,3\n-4i,5e0-6i\n",
        "1+2I;3\n-4I;5-6I",
        "1+2i\t3\n-4i\t5-6i",
        '\ufeff(1+2j), (3+0j)\r\n0 - 4j,"5-6j"\r\n',
    ],
)
def test_a_csv_file_gives_the_line_that_converts_it(tmp_path, text):
    (tmp_path / "h.csv").write_bytes(text.encode())
    observed = observe_episode(
        run_conversion(tmp_path / "h.csv"), "user,antenna", tx_snr_db=0, horizon=1
    )
    np.testing.assert_allclose(observed, [[[1 + 2j, 3], [-4j, 5 - 6j]]], rtol=1e-5)


def test_a_csv_file_of_real_numbers_does_not_pass_for_a_channel(tmp_path):
    np.savetxt(tmp_path / "h", H[0].real, delimiter=",")
    assert "is real" in capture_error(run_conversion(tmp_path / "h"), "user,antenna")


@pytest.mark.parametrize(
    ("values", "axes"),
    [
        (H[:, 0], "time,antenna"),
        (H[:, :1], "time,antenna"),
        (H[:, :1, None], "time,rx,rf,antenna"),
        (H[:, :1], "time,rx,antenna"),
    ],
)
def test_a_lone_user_needs_no_axis(values, axes):
    assert_replays(values, H[:, :1], axes=axes)
