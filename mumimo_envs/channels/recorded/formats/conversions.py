"""Files that are not read, and the line that converts each into one that is."""

import re
from pathlib import Path
from zipfile import ZipFile

# Before version 1.6, `torch.save` wrote a pickle that starts with this number.
_OLD_TORCH = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_NUMBERS = re.compile(rb"[\d\s.,;()eEij+-]+")
_NEAR_MISSES = {
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the data with `git lfs pull`.",
    b"# Created by Octave": "is in Octave's text format. Save it with `save -v7`.",
    b"CDF\x05": "is in the CDF-5 format. Convert it with `nccopy -k nc4`.",
    _OLD_TORCH: (
        "is in torch.save's format from before version 1.6, which torch no longer loads without "
        "running code from it. If you trust the file, load it and save the tensor with numpy.save."
    ),
}


def is_torch_archive(path: Path) -> bool:
    """`torch.save` writes a zip archive, as `numpy.savez` does, but around a pickle."""
    with ZipFile(path) as archive:
        return any(member.endswith("/data.pkl") for member in archive.namelist())


def explain_unreadable(path: Path, head: bytes) -> str:
    """What the file is, going by its first bytes, and what to do about it."""
    for start, advice in _NEAR_MISSES.items():
        if head.startswith(start):
            return f"{path} {advice}"
    source, target = repr(str(path)), repr(f"{path}.npy")
    if head.startswith(b"PK"):
        return (
            f"{path} was saved by torch.save. This line of Python converts it, and runs no code "
            "from it. If it holds a dict, put the key before .numpy.\n"
            f"import numpy, torch; numpy.save({target}, torch.load({source}, "
            "map_location='cpu', weights_only=True).numpy(force=True))"
        )
    if head and (path.suffix.lower() in _TABLE_SUFFIXES or _NUMBERS.fullmatch(head)):
        separator = next((mark for mark in ";\t" if mark.encode() in head), ",")
        return (
            f"{path} is a table of text, which does not say what its rows and columns are. This "
            "line of Python converts numbers such as 1+2i or 1+2j. Add skiprows=1 for "
            "a header, and reshape h to give it more axes.\n"
            f"import numpy; h = numpy.loadtxt({source}, complex, delimiter={separator!r}, "
            "quotechar='\"', encoding='utf-8-sig', "
            "converters=lambda s: s.lower().replace('i', 'j').replace(' ', '')); "
            f"numpy.save({target}, h if h.imag.any() else h.real)"
        )
    return (
        f"{path} is {'not in a known format' if head else 'empty'}. Save the channels as .npy, "
        ".npz, MATLAB (v5 to v7.3), HDF5 or NetCDF. Pickles are never loaded."
    )
