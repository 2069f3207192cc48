"""The netCDF file of a saved fit: ArviZ's groups, and one more with a JSON description and named arrays."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from bayesgp import __version__
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.outputs import atomic

FORMAT = 3
GROUP = "bayesgp"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5 leaves parts of a file unchecked, and can hang on them. So a SHA-256 digest follows its last byte, where it does
# not look. A program that edits the file drops the digest. The gap keeps one lost disk block from reaching both.
_SEAL = b"bayesgp-sha256:"
_GAP = bytes(4096)
_DIGEST_SIZE = hashlib.sha256().digest_size
_AXES = {
    "X": ("row", "column"),
    "y": ("row",),
    "counted": ("row",),
    "centre": ("hyperparameter",),
    "scale": ("hyperparameter",),
    "theta": ("component", "hyperparameter"),
    "weight": ("component",),
    "u": ("component", "output", "basis"),
    "alpha": ("component", "row", "output"),
    "directions": ("component", "row", "direction"),
    "site_shift": ("component", "row", "output"),
    "site_precision": ("component", "row", "output", "other_output"),
}


def write(path: str | Path, tree: Any, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Add the description and the arrays to ArviZ's `DataTree`, and write it all or nothing."""
    import xarray

    text = json.dumps(description, allow_nan=False)
    axes = {name: _AXES.get(name) or [f"{name}_{k}" for k in range(np.ndim(value))] for name, value in arrays.items()}
    tree[GROUP] = xarray.Dataset({name: (axes[name], arrays[name]) for name in arrays}, attrs={"description": text})
    tree.attrs |= {"bayesgp_format": FORMAT, "bayesgp_version": __version__}
    packed = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
    encoding = {
        node.path: {name: packed for name, value in node.data_vars.items() if value.ndim and value.size > 1}
        for node in tree.children.values()
    }
    content = io.BytesIO()  # in memory, since HDF5 crashes after a write to disk has failed
    tree.to_netcdf(content, engine="h5netcdf", encoding=encoding)
    content.seek(0, io.SEEK_END)
    content.write(_GAP + _SEAL)
    content.write(hashlib.sha256(content.getvalue()).digest())
    with atomic(path) as temporary:
        temporary.write_bytes(content.getvalue())


def read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The description, the named arrays and the sampler's statistics."""
    import h5netcdf

    if not path.is_file():
        raise InputError("This is a folder, not a file." if path.is_dir() else "There is no such file.")
    try:
        with path.open("rb") as stream:
            if stream.read(len(_SIGNATURE)) != _SIGNATURE:
                raise InputError("This is not a saved fit: it is not a netCDF-4 file.")
        _check_digest(path.read_bytes())
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from None
    try:
        with h5netcdf.File(path, "r") as file:
            _check_format(file.attrs)
            _check_chunks(path)
            stats = _arrays(file["sample_stats"]) if "sample_stats" in file.groups else {}
            return json.loads(file[GROUP].attrs["description"]), _arrays(file[GROUP]), stats
    except InputError:
        raise
    except Exception as error:  # HDF5 has no one class for a damaged file
        raise InputError(f"The file is truncated or damaged ({str(error)[:200]}). Copy or save it again.") from error


def _check_digest(content: bytes) -> None:
    """A file without a digest is left to HDF5's own checksums."""
    if not content.endswith(_SEAL, 0, -_DIGEST_SIZE):
        return
    if hashlib.sha256(memoryview(content)[:-_DIGEST_SIZE]).digest() != content[-_DIGEST_SIZE:]:
        raise InputError("The file is damaged: it is not as it was saved. Copy or save it again.")


def _check_format(attributes: Any) -> None:
    if "bayesgp_format" not in attributes:
        raise InputError("This is a netCDF file, but not a fit that bayesgp saved.")
    if (version := int(attributes["bayesgp_format"])) > FORMAT:
        raise InputError(
            f"The file has format {version}, from bayesgp {attributes.get('bayesgp_version')}. This is bayesgp "
            f"{__version__}, which reads formats up to {FORMAT}. Upgrade it."
        )


def _check_chunks(path: Path) -> None:
    """Raise if an array has lost a chunk. Their index has no checksum, and HDF5 reads a lost one as fill values."""
    import h5py

    with h5py.File(path, "r") as file:
        for array in [*file[GROUP].values(), *file.get("sample_stats", {}).values()]:
            if array.fletcher32:
                for chunk in array.iter_chunks():
                    _, stored = array.id.read_direct_chunk(tuple(part.start for part in chunk))
                    if not any(stored):
                        raise ValueError(f"{array.name} is blank")


def _arrays(group: Any) -> dict[str, np.ndarray]:
    """The variables that are no coordinates. netCDF has no booleans, so xarray marks them."""
    return {
        name: np.array(variable[...], dtype=bool if variable.attrs.get("dtype") == "bool" else None)
        for name, variable in group.variables.items()
        if name not in group.dimensions
    }
