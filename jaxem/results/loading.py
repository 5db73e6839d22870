"""Loading a saved result."""

import io
import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import Any, Literal, cast

import jax
import numpy as np

from jaxem import limits
from jaxem.data.keys import GroupKeys
from jaxem.data.schema import ColumnEncoding, Schema
from jaxem.families.base import Family
from jaxem.families.independent import Independent
from jaxem.families.parameters import Parameterized
from jaxem.families.settings import Prior, Setting, Shared
from jaxem.latent.base import LatentModel
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import ComponentFamily, Mixture
from jaxem.model.named_params import Sites, unflatten_params
from jaxem.numerics.arrays import HostArray, Shape, validate_integer
from jaxem.numerics.pytree import create_without_init, replace
from jaxem.results.base import convert_status
from jaxem.results.file_format import (
    FORMAT,
    HISTORY_FIELDS,
    MANIFEST_MEMBER,
    RESULT_FIELDS,
    SCHEMA_TABLES,
    VERSION,
    Manifest,
    Member,
    SavedEncoding,
    SavedFactor,
    SavedGroups,
    SavedHistory,
    SavedIndependent,
    SavedModel,
    SavedPrior,
    SavedSetting,
    find_distribution_class,
    find_saved_class,
)
from jaxem.results.result import Result
from jaxem.results.saved_labels import decode_label, decode_labels, decode_optional_labels
from jaxem.status import Status

# The values of `dtype.kind` that a member may have.
_NUMERIC_KINDS = "fiub"
_KEY_KINDS = _NUMERIC_KINDS + "Mm"  # group keys may also be dates and durations


def _decode_columns(saved: SavedEncoding) -> ColumnEncoding:
    levels = tuple(map(decode_optional_labels, saved["levels"]))
    return ColumnEncoding(decode_labels(saved["names"]), levels, is_named=bool(saved["named"]))


def _check_shapes(result: Result, layout: ParameterLayout, sites: Sites) -> None:
    fields = {name: getattr(result, name) for name in RESULT_FIELDS.values()}
    expected_shapes: dict[str, Shape] = dict.fromkeys(fields, ()) | {"weights": (result.k,)}
    expected_shapes |= {part.site: part.result_shape for _, part in layout.list_slices()}
    arrays = fields | sites
    for name, shape in expected_shapes.items():
        if np.shape(arrays[name]) != (*result.batch_shape, *shape):
            raise ValueError(f"{name} does not have the shape that its model needs")


def _check_statuses_and_settings(result: Result) -> None:
    batch_shape = result.batch_shape
    has_batched_settings = all(leaf.shape[: len(batch_shape)] == batch_shape for leaf in jax.tree.leaves(result.model))
    if not (has_batched_settings and np.isin(result.status, list(Status)).all()):
        raise ValueError("its statuses or settings do not match its fits")


class _ArchiveReader:
    """Each `read_` method rebuilds one object from its part of the manifest."""

    def __init__(self, archive: zipfile.ZipFile, file_size: int) -> None:
        self.archive = archive
        self.unread_byte_count = file_size

    def read_bytes(self, member: Member) -> bytes:
        """Read at most the size of the file in total, since a member is stored uncompressed and is used once."""
        info = self.archive.getinfo(member)
        if info.compress_type != zipfile.ZIP_STORED:
            raise ValueError("it has been repacked with compression")
        self.unread_byte_count -= max(info.file_size, info.compress_size)
        if self.unread_byte_count < 0:
            raise ValueError("its manifest names more bytes than the file holds")
        return self.archive.read(member)

    def read_manifest(self) -> Manifest:
        manifest: Manifest = json.loads(self.read_bytes(MANIFEST_MEMBER))
        if manifest["format"] != FORMAT:
            raise ValueError(f"its manifest has the format {manifest['format']!r}, and not {FORMAT!r}")
        validate_integer(manifest["version"], "its version", 1)
        return manifest

    def read_array(self, member: Member, dtype_kinds: str = _NUMERIC_KINDS) -> HostArray:
        """Return an array or a NumPy scalar. Its header is checked first, so it cannot cause a large allocation."""
        stream = io.BytesIO(self.read_bytes(member))
        np.lib.format.read_magic(stream)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        content = stream.getbuffer()[stream.tell() :]
        if dtype.kind not in dtype_kinds or math.prod(shape) * dtype.itemsize != len(content):
            raise ValueError(f"the array {member} has the wrong type or size")
        order: Literal["C", "F"] = "F" if is_fortran_order else "C"
        values: HostArray = np.frombuffer(content, dtype).reshape(shape, order=order).copy()[()]
        return values

    def read_fields(self, members: Mapping[str, Member], name_by_key: Mapping[str, str]) -> dict[str, Any]:
        return {name: self.read_array(members[key]) for key, name in name_by_key.items()}

    def read_sites(self, members: Mapping[str, Member]) -> Sites:
        return {site: self.read_array(member) for site, member in members.items()}

    def read_prior(self, saved: SavedPrior) -> Prior:
        arguments = {}
        for name, saved_argument in saved["arguments"].items():
            argument = self.read_setting(saved_argument)
            if argument is None or isinstance(argument, Shared):
                raise ValueError(f"the argument {name} of a prior is not an array or a distribution")
            arguments[name] = argument
        options = tuple((name, decode_label(value)) for name, value in saved.get("options", {}).items())
        return Prior(arguments, find_distribution_class(saved["prior"]), options)

    def read_setting(self, saved: SavedSetting) -> Setting:
        if saved is None:
            return None
        if "shared" in saved:
            return Shared(decode_optional_labels(saved["shared"]))
        if "prior" in saved:
            return self.read_prior(saved)
        return np.asarray(self.read_array(saved["fixed"]))

    def read_factor[F: Parameterized](self, saved: SavedFactor, base: type[F]) -> F:
        options = {name: decode_label(value) for name, value in saved["options"].items()}
        factor = create_without_init(find_saved_class(saved["class"], base), {"options": options})
        factor.settings = {name: self.read_setting(saved["settings"][name]) for name in factor.parameters}
        return factor

    def read_component_family(self, saved: SavedFactor | SavedIndependent) -> ComponentFamily:
        if "families" not in saved:
            return self.read_factor(saved, Family)
        independent = cast(SavedIndependent, saved)
        families = [self.read_factor(family, Family) for family in independent["families"]]
        return Independent(dict(zip(decode_labels(independent["keys"]), families, strict=True)))

    def read_model(self, saved: SavedModel) -> Mixture:
        families = tuple(map(self.read_component_family, saved["families"]))
        k = validate_integer(saved["k"], "k", 1)
        limits.check_limit(k, limits.MAX_COMPONENTS, "components", "no fit has that many")
        attributes = {
            "family": families if saved["listed"] else families[0],
            "weights": self.read_factor(saved["weights"], LatentModel),
            "k": k,
        }
        return create_without_init(Mixture, attributes)

    def read_history(self, saved: SavedHistory | None, layout: ParameterLayout) -> dict[str, object] | None:
        if saved is None:
            return None
        named = unflatten_params(layout, self.read_sites(saved["sites"]))
        history = self.read_fields(saved["fields"], HISTORY_FIELDS) | {"params": named.params}
        return history if named.membership is None else history | {"membership": named.membership}

    def read_groups(self, saved: SavedGroups | None, batch_shape: Shape) -> GroupKeys | None:
        if saved is None:
            return None
        if "array" in saved:
            keys = self.read_array(saved["array"], _KEY_KINDS)
        else:
            keys = np.fromiter(decode_labels(saved["labels"]), object)
        if keys.shape != batch_shape[:1]:
            raise ValueError("its groups do not match its fits")
        names = decode_optional_labels(saved.get("names"))
        if names and any(not isinstance(key, tuple) or len(key) != len(names) for key in keys):
            raise ValueError("its groups do not match its key columns")
        return GroupKeys(keys, names, bool(saved.get("columns")))

    def read_result(self, manifest: Manifest) -> Result:
        model = self.read_model(manifest["model"])
        schema = Schema(**{SCHEMA_TABLES[key]: _decode_columns(saved) for key, saved in manifest["schema"].items()})
        fields = self.read_fields(manifest["fields"], RESULT_FIELDS)
        if np.size(fields["status"]) and model.k * len(schema.y.names) > self.unread_byte_count:
            raise ValueError("its model has more parameters than the file holds")  # their layout would be allocated
        # The layout, which nests the parameters, needs only the model, the schema and the batch shape.
        result = Result(model=model, schema=schema, params={}, membership=None, history=None, **fields)
        layout = result.layout
        sites = self.read_sites(manifest["sites"]) | {"weights": result.weights}
        _check_shapes(result, layout, sites)
        _check_statuses_and_settings(result)
        result = replace(
            result,
            **unflatten_params(layout, sites)._asdict(),
            history=self.read_history(manifest["history"], layout),
            keys=self.read_groups(manifest["groups"], result.batch_shape),
        )
        return convert_status(result)


def load(path: str | os.PathLike[str]) -> Result:
    """Open a file written by `Result.save`, in this release or an earlier one.

    It runs no code from the file. A family or distribution of your own must be imported first.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    Result
        The saved fit or batch of fits, with NumPy arrays.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved result, or has a newer format version.

    Examples
    --------
    >>> import jaxem
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Poisson(), k=2), [0, 1, 2, 1, 19, 20, 21, 20])
    >>> result.save("counts.jaxem")
    >>> jaxem.load("counts.jaxem").params["rate"].round(2).tolist()
    [1.0, 20.0]
    """
    with open(path, "rb") as file:
        try:
            reader = _ArchiveReader(zipfile.ZipFile(file), os.fstat(file.fileno()).st_size)
            manifest = reader.read_manifest()
            if manifest["version"] <= VERSION:
                return reader.read_result(manifest)
        except Exception as error:  # damage can surface as almost any error of zipfile, json or NumPy
            message = f"{os.fspath(path)} is not a saved jaxem result, or is truncated or damaged: {error}"
            raise ValueError(message) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {manifest['version']}, newer than this release's {VERSION}; "
        "upgrade jaxem"
    )
