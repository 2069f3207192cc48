"""What a fit settled about its covariance, as plain records: inducing rows, orders and ranks. The rest is rebuilt."""

from typing import Any

from bayesgp.linalg.term import DesignMatrix
from bayesgp.terms import Dense, Hilbert, InducingPoints, Nystrom, Representation, SparseSum, StateSpace, Vecchia
from bayesgp.terms.graph import Nodes
from bayesgp.terms.inducing import Grouping, InducingSet
from bayesgp.terms.latent_vecchia import Neighbours
from bayesgp.terms.levels import Levels
from bayesgp.terms.sparse_sum import SparseParts
from bayesgp.utilities.errors import InputError

Record = dict[str, Any]

# Each kind's class, and for each key of its record the argument that it gives.
KINDS: dict[str, tuple[Any, dict[str, str]]] = {
    "dense": (Dense, {"nullity": "nullity"}),
    "nystrom": (
        Nystrom,
        {"rank": "rank", "select": "select", "seed": "seed", "rows": "subset", "trace_term": "traced"},
    ),
    "hilbert": (Hilbert, {"size": "size", "boundary": "boundary", "box": "box", "levels": "levels"}),
    "vecchia": (Vecchia, {"count": "neighbours", "seed": "seed", "neighbours": "earlier", "scale": "scale"}),
    "state space": (StateSpace, {"column": "column", "states": "states", "order": "order", "rows": "inducing"}),
}


def _term_record(points: InducingSet) -> Record:
    design = points.design
    return {"summands": points.summands, "rows": points.rows, "design": design.matrix, "place": design.place}


def _term(record: Record) -> InducingSet:
    design = DesignMatrix(len(record["rows"]), record["design"], record["place"])
    return InducingSet(record["summands"], record["rows"], design)


def _levels_record(grouping: Grouping) -> Record:
    return {"columns": grouping.columns, "levels": grouping.levels, "level": grouping.level}


def _levels(record: Record) -> Grouping:
    return Grouping(record["columns"], record["levels"], record["level"])


def _sparse_record(term: Levels | Nodes | Neighbours) -> Record:
    if isinstance(term, Levels):
        return {"kind": "levels"} | _term_record(term.points) | _levels_record(term.grouping)
    if isinstance(term, Nodes):
        graph = {"edges": term.edges, "diagonal": term.diagonal, "order": term.plan.first_order}
        return {"kind": "graph", "summands": term.summands} | graph | _levels_record(term.grouping)
    points = {"order": term.first, "place": term.place, "neighbours": term.earlier, "scale": term.scale}
    return {"kind": "neighbours", "summands": term.summands} | points


def _sparse_term(record: Record) -> Levels | Nodes | Neighbours:
    if record["kind"] == "levels":
        return Levels(_levels(record), _term(record))
    if record["kind"] == "graph":
        return Nodes(record["summands"], _levels(record), record["edges"], record["diagonal"], record["order"])
    return Neighbours(record["summands"], record["order"], record["place"], record["neighbours"], record["scale"])


def to_record(representation: Representation) -> Record:
    """A dictionary of numbers, text and arrays."""
    if isinstance(representation, SparseSum):
        return {
            "kind": "sparse sum",
            "terms": list(map(_sparse_record, representation.parts.terms)),
            "border": to_record(representation.border),
            "count": representation.neighbours,
            "rank": representation.rank,
            "markov": representation.is_markov,
        }
    if not isinstance(representation, InducingPoints):
        kind = next(kind for kind, (cls, _) in KINDS.items() if type(representation) is cls)
        return {"kind": kind} | {key: getattr(representation, name) for key, name in KINDS[kind][1].items()}
    grouped, grouping = None, representation.grouping
    if representation.grouped is not None and grouping is not None:
        grouped = _term_record(representation.grouped) | _levels_record(grouping)
    return {
        "kind": "inducing points",
        "terms": list(map(_term_record, representation.border)),
        "distinct": representation.distinct,
        "grouped": grouped,
        "exact": representation.exact,
        "typical_rank": representation.typical_width,
    }


def from_record(record: Record) -> Representation:
    """The inverse of `to_record`."""
    if record["kind"] in KINDS:
        cls, arguments = KINDS[record["kind"]]
        return cls(**{name: record[key] for key, name in arguments.items()})
    if record["kind"] == "sparse sum":
        parts, border = SparseParts(*map(_sparse_term, record["terms"])), from_record(record["border"])
        return SparseSum(parts, border, record["count"], record["rank"], record["markov"])
    if record["kind"] != "inducing points":
        raise InputError(
            f"Its covariance is of the kind {record['kind']!r}, which this release lacks. Upgrade bayesgp."
        )
    grouped = record["grouped"]
    return InducingPoints(
        tuple(map(_term, record["terms"])),
        record["distinct"],
        grouped and _term(grouped),
        grouped and _levels(grouped),
        record["typical_rank"],
        exact=record["exact"],
    )
