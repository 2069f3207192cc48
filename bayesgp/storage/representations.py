"""What a fit settled about its covariance, as plain records: inducing rows, orders and ranks. The rest is rebuilt."""

from typing import Any

from bayesgp.linalg.term import DesignMatrix
from bayesgp.terms import Dense, Hilbert, InducingPoints, LatentVecchia, Nystrom, Representation, StateSpace, Vecchia
from bayesgp.terms.inducing import Grouping, InducingSet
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
    "latent vecchia": (
        LatentVecchia,
        {
            "count": "neighbours",
            "summands": "rough",
            "rows": "inducing",
            "band": "band",
            "order": "first",
            "place": "place",
            "neighbours": "earlier",
            "scale": "scale",
        },
    ),
    "state space": (StateSpace, {"column": "column", "states": "states", "order": "order", "rows": "inducing"}),
}


def _term_record(points: InducingSet) -> Record:
    design = points.design
    return {"summands": points.summands, "rows": points.rows, "design": design.matrix, "place": design.place}


def _term(record: Record) -> InducingSet:
    design = DesignMatrix(len(record["rows"]), record["design"], record["place"])
    return InducingSet(record["summands"], record["rows"], design)


def to_record(representation: Representation) -> Record:
    """A dictionary of numbers, text and arrays."""
    if not isinstance(representation, InducingPoints):
        kind = next(kind for kind, (cls, _) in KINDS.items() if type(representation) is cls)
        return {"kind": kind} | {key: getattr(representation, name) for key, name in KINDS[kind][1].items()}
    grouped, grouping = None, representation.grouping
    if representation.grouped is not None and grouping is not None:
        grouped = _term_record(representation.grouped)
        grouped |= {"columns": grouping.columns, "levels": grouping.levels, "level": grouping.level}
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
    if record["kind"] != "inducing points":
        raise InputError(
            f"Its covariance is of the kind {record['kind']!r}, which this release lacks. Upgrade bayesgp."
        )
    grouped = record["grouped"]
    return InducingPoints(
        tuple(map(_term, record["terms"])),
        record["distinct"],
        grouped and _term(grouped),
        grouped and Grouping(grouped["columns"], grouped["levels"], grouped["level"]),
        record["typical_rank"],
        exact=record["exact"],
    )
