"""The inputs of a kernel that was written by hand: codes for `Group` and `Graph`, and clocks for `Periodic`."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from bayesgp.kernels import Graph, Periodic
from bayesgp.kernels.base import Leaf
from bayesgp.kernels.networks import Edges
from bayesgp.program import Model
from bayesgp.program.row_data import asked_for
from bayesgp.tables.encoding import Column, Inputs
from bayesgp.tables.encoding.cells import as_frame, has_names, text
from bayesgp.tables.encoding.design import Codes, Derived, Design, Factor, labels
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, quoted


def coded_edges(edges: Edges, column: Column, values: np.ndarray) -> Edges:
    """The edges as the encoded column has their ends. `values` is that column on the training rows."""
    levels = [text(label) for label in labels(column, np.unique(values))]
    nodes = list(dict.fromkeys(node for edge in edges for node in edge))
    if not set(levels) & set(nodes):
        raise InputError(
            f"No edge of the graph names a level of {quoted(column.name)}. The edges have {listed(nodes, 3)}, and the "
            f"column has {listed(levels, 3)}."
        )
    code = dict(zip(nodes, map(text, column.encode(pd.Series(nodes, name=column.name))[:, 0])))
    return Edges((code[first], code[second]) for first, second in edges)


def _is_leaf(node: Any) -> bool:
    return isinstance(node, Leaf)


def learn_inputs(model: Model, X: Any) -> tuple[Model, Inputs]:
    """The inputs of a model without a formula. A column of text that only says who is in which group becomes codes."""
    leaves = [leaf for leaf in jax.tree.leaves(model.options, is_leaf=_is_leaf) if _is_leaf(leaf)]
    X = to_pandas(X, "X")
    frame, flat = as_frame(X, "X")
    named = has_names(X)
    frame = frame.set_axis([str(name) if named else f"x{j}" for j, name in enumerate(frame.columns)], axis=1)
    names = list(frame.columns)
    roles = asked_for(model, names, len(frame))
    has_seasons = any(isinstance(leaf, Periodic) for leaf in leaves)
    if not any(leaf.groups_rows for leaf in leaves):
        plain = Inputs.learn(X, roles)
        return _on_clocks(model, plain, set()) if has_seasons else (model, plain)

    def named_by(leaf: Leaf) -> list[str]:
        """Columns that the table lacks are left for the kernel to refuse."""
        if leaf.columns is None:
            return names if leaf.groups_rows else []
        positions = range(-len(names), len(names))
        return [names[each] if each in positions else each for each in leaf.columns]

    grouping = {name for leaf in leaves if leaf.groups_rows for name in named_by(leaf)}
    grouping -= {name for leaf in leaves if not leaf.groups_rows for name in named_by(leaf)}
    columns = {}
    for name, cells in frame.items():
        graphs = [leaf for leaf in leaves if isinstance(leaf, Graph) and named_by(leaf) == [name]]
        nodes = sorted({node for graph in graphs for edge in graph.edges for node in edge})
        coded = name in grouping and cells.infer_objects().dtype.kind == "O"
        columns[name] = Codes.of(cells, nodes) if coded else Column.learn(cells, roles.get(name, ""))
        if any(leaf.groups_rows and name in named_by(leaf) for leaf in leaves):
            columns[name] = columns[name].grouping(cells)
    inputs = Design.like(X if isinstance(X, pd.DataFrame) else frame, columns.values(), flat=flat, named=named)
    inputs.encode(X)

    def recoded(leaf: Any) -> Any:
        if not isinstance(leaf, Graph) or len(named_by(leaf)) != 1 or named_by(leaf)[0] not in columns:
            return leaf
        column = columns[named_by(leaf)[0]]
        return leaf.changed(codes=coded_edges(leaf.edges, column, column.encode(frame[column.name])[:, 0]))

    model = Model(model, **jax.tree.map(recoded, model.options, is_leaf=_is_leaf))
    grouping = {name for leaf in leaves if leaf.groups_rows for name in named_by(leaf)}
    return _on_clocks(model, inputs, grouping) if has_seasons else (model, inputs)


def _on_clocks(model: Model, inputs: Inputs, grouping: set[str]) -> tuple[Model, Inputs]:
    """Each `Periodic` kernel on what the clock of a zoned column shows, and the others on the user's own columns."""
    clocks = {column.name: f"{column.name} (clock)" for column in inputs.columns if column.clock.is_zoned}
    if not clocks:
        return model, inputs
    names = [column.name for column in inputs.columns]
    usable = [column.name for column in inputs.columns if not column.role and column.name not in grouping]

    def moved(leaf: Any) -> Any:
        if not _is_leaf(leaf):
            return leaf
        by_position: dict[Any, str] = {j: names[j] for j in range(-len(names), len(names))}
        own = [by_position.get(each, each) for each in leaf.columns or usable]
        return leaf.changed(columns=[clocks.get(name, name) for name in own] if isinstance(leaf, Periodic) else own)

    derived = tuple(Derived(clock, (Factor(name, "clock"),)) for name, clock in clocks.items())
    design = Design(inputs.columns, False, inputs.named, inputs.decimal, inputs.dates, derived)
    return Model(model, **jax.tree.map(moved, model.options, is_leaf=_is_leaf)), design
