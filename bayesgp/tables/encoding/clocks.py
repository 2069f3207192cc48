"""Dates and times as days since 1970: the time that has elapsed, and the time that the column's own clock shows.

The two differ by the clock's offset from UTC, which changes with daylight saving.
"""

import datetime
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import are_dates, check_present
from bayesgp.utilities.messages import refuse

MINUTES, MICROSECONDS = 1440, 86_400e6  # in a day
LARGEST_CHANGE = 60  # minutes by which daylight saving moves a clock


class _Times(NamedTuple):
    """A column as it was written."""

    days: np.ndarray  # in UTC, or as written if there is no zone
    offsets: np.ndarray | None  # minutes east of UTC
    zone: str  # the name that all cells share, if they do


def _as_days(times: pd.DatetimeIndex) -> np.ndarray:
    return times.tz_localize(None).to_numpy("datetime64[us]").astype(np.int64) / MICROSECONDS


def as_times(days: np.ndarray) -> np.ndarray:
    """Days since 1970 as datetime64, to the millisecond."""
    return np.round(np.asarray(days, dtype=np.float64) * MICROSECONDS / 1000).astype("datetime64[ms]")


def _offsets(times: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray((times.tz_localize(None) - times.tz_convert(None)).total_seconds()) / 60


def _zone_name(zone: Any) -> str:
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or ""


def _read(cells: pd.Series) -> _Times:
    check_present(cells)
    refuse(cells, ~are_dates(cells), "should hold dates but has something else")
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        times = pd.DatetimeIndex(cells)
        if times.tz is None:
            return _Times(_as_days(times), None, "")
        return _Times(_as_days(times.tz_convert(None)), _offsets(times), _zone_name(times.tz))

    words = cells.astype(str)
    times = pd.DatetimeIndex(pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce"))
    refuse(cells, times.isna(), "has impossible dates")
    zoned = words.str.contains(r"[T ]\d[^Z+-]*[Z+-]").to_numpy(bool)
    if not zoned.any():
        return _Times(_as_days(times), None, "")
    advice = "Give every time its offset, or none."
    refuse(cells, zoned != zoned[0], "mixes times that have a zone with times that have none", advice)
    offsets = np.array([pd.Timestamp(word).utcoffset().total_seconds() / 60 for word in words])
    zones = {_zone_name(cell.tzinfo) if isinstance(cell, datetime.datetime) else "" for cell in cells}
    return _Times(_as_days(times), offsets, zones.pop() if len(zones) == 1 else "")


@dataclass(frozen=True)
class Clock:
    """The clock of a column of training times. Without a `zone` or `changes` it has no relation to UTC.

    A column that names no zone, and only gives offsets such as +01:00, has `changes`. Each is a day and the offset in
    minutes from then on, and the last marks the end of the training times.
    """

    zone: str = ""
    changes: tuple[tuple[float, float], ...] = ()

    @classmethod
    def learn(cls, cells: pd.Series) -> "Clock":
        days, offsets, zone = _read(cells)
        if offsets is None or zone:
            return cls(zone)
        order = np.argsort(days, kind="stable")
        changed = order[np.r_[True, np.diff(offsets[order]) != 0]]
        return cls(changes=tuple((float(days[row]), float(offsets[row])) for row in [*changed, order[-1]]))

    @property
    def is_zoned(self) -> bool:
        return bool(self.zone or self.changes)

    def offsets(self, days: np.ndarray) -> np.ndarray:
        """Minutes east of UTC at these elapsed days."""
        if self.zone:
            return _offsets(pd.DatetimeIndex(as_times(days), tz="UTC").tz_convert(self.zone))
        starts, offsets = np.transpose(self.changes or [(0.0, 0.0)])
        return offsets[np.maximum(np.searchsorted(starts, days, side="right") - 1, 0)]

    def shown(self, days: np.ndarray) -> np.ndarray:
        """What the clock shows at these elapsed days, in days."""
        return days + self.offsets(days) / MINUTES

    def cells(self, days: np.ndarray) -> Any:
        """Times that `read` takes to these elapsed days."""
        times = pd.DatetimeIndex(as_times(days))
        if self.zone and self.zone != "UTC":
            return times.tz_localize("UTC").tz_convert(self.zone)
        if not self.changes:
            return times
        zones = (datetime.timezone(datetime.timedelta(minutes=offset)) for offset in self.offsets(days))
        return [time.tz_convert(zone) for time, zone in zip(times.tz_localize("UTC"), zones)]

    def read(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's elapsed days, and the days that this clock shows then. A time without a zone is on this clock."""
        days, offsets, _ = _read(cells)
        if offsets is None:
            return self._elapsed(cells, days), days
        if not self.is_zoned:
            advice = "Write them on the clock of the training rows, without a zone, as .dt.tz_localize(None) does."
            refuse(cells, np.ones(len(cells)), "had no time zone at the fit, and has one", advice)
        return days, days + np.where(self._keeps(days, offsets), offsets, self.offsets(days)) / MINUTES

    def _elapsed(self, cells: pd.Series, shown: np.ndarray) -> np.ndarray:
        if not self.zone:
            return shown - self.offsets(shown - self.offsets(shown) / MINUTES) / MINUTES
        times = pd.DatetimeIndex(as_times(shown)).tz_localize(self.zone, ambiguous="NaT", nonexistent="NaT")
        problem = f"has a time that the clocks of {self.zone} skip or repeat"
        refuse(cells, times.isna(), problem, "Give the column its time zone.")
        return shown - _offsets(times) / MINUTES

    def _keeps(self, days: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Which rows show this clock by their own offset, and are not a time that was converted to another zone.

        Beyond the training times only the rows themselves can say that daylight saving has begun or ended.
        """
        if not self.changes:
            return np.zeros(len(days), dtype=bool)
        starts, known = np.transpose(self.changes)
        expected = self.offsets(days)
        is_beyond = (days < starts[0]) | (days > starts[-1])
        is_change = is_beyond & (np.abs(offsets - expected) <= LARGEST_CHANGE) & (offsets != 0) & (expected != 0)
        return is_change | (np.isin(offsets, known) & (is_beyond | (offsets != 0)))


def days(cells: pd.Series) -> np.ndarray:
    """The days that have elapsed since 1970, shape (n,)."""
    return _read(cells).days
