"""The netCDF file of a saved fit: ArviZ's groups, and one more with a JSON description and named arrays."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from bayesgp import __version__
from bayesgp.errors import InputError
from bayesgp.tables import atomic

FORMAT = 2
GROUP = "bayesgp"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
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
    with atomic(path) as temporary:
        tree.to_netcdf(temporary, engine="h5netcdf", encoding=encoding)


def read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The description, the named arrays and the sampler's statistics."""
    import h5netcdf

    if not path.is_file():
        raise InputError("This is a folder, not a file." if path.is_dir() else "There is no such file.")
    try:
        with path.open("rb") as stream:
            if stream.read(len(_SIGNATURE)) != _SIGNATURE:
                raise InputError("This is not a saved fit: it is not a netCDF-4 file.")
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from None
    try:
        with h5netcdf.File(path, "r") as file:
            _check_format(file.attrs)
            stats = _arrays(file["sample_stats"]) if "sample_stats" in file.groups else {}
            return json.loads(file[GROUP].attrs["description"]), _arrays(file[GROUP]), stats
    except InputError:
        raise
    except Exception as error:  # HDF5 has no one class for a damaged file
        raise InputError(f"The file is truncated or damaged ({str(error)[:200]}). Copy or save it again.") from error


def _check_format(attributes: Any) -> None:
    if "bayesgp_format" not in attributes:
        raise InputError("This is a netCDF file, but not a fit that bayesgp saved.")
    if (version := int(attributes["bayesgp_format"])) > FORMAT:
        raise InputError(
            f"The file has format {version}, from bayesgp {attributes.get('bayesgp_version')}. This is bayesgp "
            f"{__version__}, which reads formats up to {FORMAT}. Upgrade it."
        )


def _arrays(group: Any) -> dict[str, np.ndarray]:
    """The variables that are no coordinates. netCDF has no booleans, so xarray marks them."""
    return {
        name: np.array(variable[...], dtype=bool if variable.attrs.get("dtype") == "bool" else None)
        for name, variable in group.variables.items()
        if name not in group.dimensions
    }
