"""Saving a result."""

import contextlib
import functools
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from jaxem.data.keys import GroupKeys
from jaxem.data.schema import ColumnEncoding
from jaxem.families.independent import Independent
from jaxem.families.parameters import Parameterized
from jaxem.families.settings import Prior, Setting, Shared
from jaxem.model.mixture import ComponentFamily, Mixture
from jaxem.model.named_params import flatten_params
from jaxem.model.params import NamedParams
from jaxem.numerics.arrays import HostArray, is_traced
from jaxem.results.base import ResultBase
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
    get_saved_name,
)
from jaxem.results.saved_labels import encode_label, encode_labels, encode_optional_labels


def _encode_columns(encoding: ColumnEncoding) -> SavedEncoding:
    return {
        "names": encode_labels(encoding.names),
        "levels": [encode_optional_labels(levels) for levels in encoding.levels],
        "named": encoding.is_named,
    }


class _ArchiveWriter:
    """Each `add_` method collects the arrays of one object, and returns its part of the manifest."""

    def __init__(self) -> None:
        self.arrays: dict[Member, HostArray] = {}

    def add_array(self, name: str, values: ArrayLike) -> Member:
        """`name` becomes part of a file name in the archive, so it must not be a column name or other user text."""
        member = f"{len(self.arrays)}-{name}.npy"
        self.arrays[member] = np.asarray(values)
        return member

    def add_setting(self, name: str, setting: Setting) -> SavedSetting:
        if setting is None:
            return None
        if isinstance(setting, Shared):
            return {"shared": encode_optional_labels(setting.names)}
        if isinstance(setting, Prior):
            arguments = {key: self.add_setting(key, value) for key, value in setting.arguments.items()}
            saved: SavedPrior = {"prior": get_saved_name(setting.distribution_class), "arguments": arguments}
            if setting.options:
                saved["options"] = {key: encode_label(value) for key, value in setting.options}
            return saved
        return {"fixed": self.add_array(name, setting)}

    def add_factor(self, factor: Parameterized) -> SavedFactor:
        return {
            "class": get_saved_name(type(factor)),
            "options": {name: encode_label(value) for name, value in factor.options.items()},
            "settings": {name: self.add_setting(name, setting) for name, setting in factor.settings.items()},
        }

    def add_component_family(self, family: ComponentFamily) -> SavedFactor | SavedIndependent:
        if isinstance(family, Independent):
            return {"keys": encode_labels(family.keys), "families": list(map(self.add_factor, family.families))}
        return self.add_factor(family)

    def add_model(self, model: Mixture) -> SavedModel:
        return {
            "k": model.k,
            "listed": model.has_family_list,
            "families": list(map(self.add_component_family, model.component_families)),
            "weights": self.add_factor(model.weights),
        }

    def add_fields(self, result: ResultBase) -> dict[str, Member]:
        arrays = {key: getattr(result, attribute) for key, attribute in RESULT_FIELDS.items()}
        arrays["status"] = np.asarray(result.status, np.int32)
        return {key: self.add_array(key, values) for key, values in arrays.items()}

    def add_sites(self, result: ResultBase, named: NamedParams) -> dict[str, Member]:
        """Add the parameters besides the weights, which are among the fields."""
        sites = flatten_params(result.layout, named._replace(weights=None))
        return {site: self.add_array(site.rpartition(".")[2], values) for site, values in sites.items()}

    def add_history(self, result: ResultBase) -> SavedHistory | None:
        history = result.history
        if history is None:
            return None
        return {
            "fields": {key: self.add_array(key, history[name]) for key, name in HISTORY_FIELDS.items()},
            "sites": self.add_sites(result, NamedParams(None, history["params"], history.get("membership"))),
        }

    def add_groups(self, keys: GroupKeys | None) -> SavedGroups | None:
        if keys is None:
            return None
        saved: SavedGroups = {"columns": True} if keys.are_columns else {}
        if keys.values.dtype != object:
            saved["array"] = self.add_array("groups", keys.values)
        else:
            saved["labels"] = encode_labels(keys.values)
        if keys.names:
            saved["names"] = encode_labels(keys.names)
        return saved

    def add_result(self, result: ResultBase) -> Manifest:
        # The order of the calls numbers the members.
        history = self.add_history(result)
        groups = self.add_groups(result.keys)
        return {
            "format": FORMAT,
            "version": VERSION,
            "model": self.add_model(result.model),
            "schema": {key: _encode_columns(result.schema.get_encoding(name)) for key, name in SCHEMA_TABLES.items()},
            "fields": self.add_fields(result),
            "sites": self.add_sites(result, result.named_params),
            "history": history,
            "groups": groups,
        }

    def write_archive(self, file: BinaryIO, manifest: Manifest) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(MANIFEST_MEMBER, json.dumps(manifest, indent=1))
            for member, array in self.arrays.items():
                with archive.open(member, "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, array, allow_pickle=False)


def _copy_permissions(source_path: Path, target_path: Path) -> None:
    """Copy the mode and access control list, and the group to which they refer."""
    group_id = source_path.stat().st_gid
    if target_path.stat().st_gid != group_id:
        try:
            os.chown(target_path, -1, group_id)
        except PermissionError:  # the file stays private, since another group must not gain access
            return
    shutil.copystat(source_path, target_path)


@contextlib.contextmanager
def _open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds. A symbolic link is followed."""
    target_path = Path(os.path.realpath(path))
    temporary_path = target_path.with_name(f".{uuid.uuid4().hex}.tmp")
    is_replacement = target_path.exists()
    creation_mode = 0o600 if is_replacement else 0o666  # private until it has the permissions of the target
    try:
        with open(temporary_path, "xb", opener=functools.partial(os.open, mode=creation_mode)) as file:
            if is_replacement:
                _copy_permissions(target_path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def save_result(result: ResultBase, path: str | os.PathLike[str]) -> None:
    """Write `result` to `path`, atomically."""
    if is_traced(result):
        raise ValueError("save cannot be called under jit or vmap")
    writer = _ArchiveWriter()
    manifest = writer.add_result(result)
    with _open_atomically(path) as file:
        writer.write_archive(file, manifest)
