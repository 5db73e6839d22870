"""Data that are read in batches, again in every iteration."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jaxem.data.adapters import read_columns
from jaxem.data.container import Data, DataLike, convert_to_data, count_rows, select_rows
from jaxem.data.encoding import EncodedData, concatenate_rows
from jaxem.data.padding import pad_rows


class Stream:
    """Rows that do not fit in memory.

    Parameters
    ----------
    source : iterable, callable or pyarrow.dataset.Dataset
        Gives the same batches every time that it is read: a re-iterable object, a function that returns a new
        iterator, or a pyarrow dataset.
    convert : callable, optional
        Converts a batch to `Data`, or to anything that `Data` accepts as `y`. By default batches are used as they are.

    Examples
    --------
    >>> import jaxem
    >>> stream = jaxem.Stream([[9, 8, 5], [4, 7]], lambda heads: jaxem.Data(heads, trials=10))
    >>> list(stream)
    [Data(y: (3,), trials: (3,)), Data(y: (2,), trials: (2,))]
    """

    def __init__(self, source: Any, convert: Callable[[Any], DataLike] | None = None) -> None:
        if isinstance(source, Iterator):
            raise ValueError(
                "a generator or iterator can be read only once, and EM reads its data many times; "
                "pass a function that returns a new one, or a re-iterable object"
            )
        self.source = source
        self.convert = convert

    def _open_source(self) -> Iterable[Any]:
        batches: Iterable[Any]
        if hasattr(self.source, "scanner"):  # Arrow's default read-ahead holds many batches in memory
            batches = self.source.to_batches(batch_readahead=2, fragment_readahead=1)
        else:
            batches = self.source if isinstance(self.source, Iterable) else self.source()
        return batches

    def __iter__(self) -> Iterator[Data]:
        for batch in self._open_source():
            data = convert_to_data(self.convert(batch) if self.convert else batch)
            if count_rows(data):
                yield data


type SourceLike = DataLike | Stream | Iterable[DataLike] | Callable[[], Iterable[DataLike]]


def _is_stream_source(source: object) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and isinstance(source[0], Data)
    if isinstance(source, Data | Mapping | range | str) or hasattr(source, "__array__") or hasattr(source, "shape"):
        return False
    is_readable = callable(source) or isinstance(source, Iterable) or hasattr(source, "scanner")
    return is_readable and read_columns(source, "y") is None


def read_source(source: SourceLike) -> Data | Stream:
    """Read the data argument of `fit`."""
    if isinstance(source, Stream):
        return source
    return Stream(source) if _is_stream_source(source) else convert_to_data(source)  # type: ignore[arg-type]


def stream_slices(data: Data, size: int) -> Stream:
    """Return one table, which may be memory-mapped, as a stream of batches of `size` rows."""
    return Stream(range(0, count_rows(data), size), lambda start: select_rows(data, slice(start, start + size)))


def rechunk_rows(batches: Iterable[EncodedData], size: int) -> Iterator[EncodedData]:
    """Yield the same rows in chunks of exactly `size` rows, padding the last."""
    pending: list[EncodedData] = []
    pending_count = 0
    for batch in batches:
        pending.append(batch)
        pending_count += batch.row_count
        if pending_count >= size:
            rows = concatenate_rows(pending)
            pending_count %= size
            stop = rows.row_count - pending_count
            yield from (rows.select_rows(slice(start, start + size)) for start in range(0, stop, size))
            pending = [rows.select_rows(slice(stop, None))] if pending_count else []
    if pending_count:
        yield pad_rows(concatenate_rows(pending), size)
