import json
import pickle
import stat
import sys
import tracemalloc
import zipfile

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxem
from tests.common import run_python
from tests.saved_models import FIXTURE_DIRECTORY, MODEL_CASES, convert_sites_to_lists

SAMPLE_PATH = FIXTURE_DIRECTORY / "version1" / "text.jaxem"
SAMPLE_BYTES = SAMPLE_PATH.read_bytes()
BYTE_OFFSETS = st.integers(0, len(SAMPLE_BYTES) - 1)


def assert_identical(actual, expected):
    assert repr(actual) == repr(expected)
    assert actual.schema == expected.schema
    for actual_leaf, expected_leaf in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(actual_leaf, expected_leaf, strict=True)


@pytest.mark.parametrize("name", MODEL_CASES)
def test_released_files_load_and_round_trip(name, tmp_path):
    model, data, options = MODEL_CASES[name]
    for directory in FIXTURE_DIRECTORY.iterdir():
        result = jaxem.load(directory / f"{name}.jaxem")
        expected_values = json.loads((directory / f"{name}.json").read_text())
        assert repr(result.layout.model) == repr(model)
        assert convert_sites_to_lists(result) == expected_values["sites"]
        np.testing.assert_allclose(result.log_prob(data, by=options.get("by")), expected_values["log_prob"], rtol=1e-5)
        assert (result.history is not None) == ("history" in options)
        result.save(tmp_path / "copy")
        assert_identical(jaxem.load(tmp_path / "copy"), result)
        assert_identical(pickle.loads(pickle.dumps(result)), result)


def test_predictions_are_bitwise_equal_in_another_process(tmp_path):
    case = MODEL_CASES["binomial"]
    result = jaxem.fit(case.model, case.data)
    result.save(tmp_path / "fit")
    code = (
        "import sys, jaxem; from tests.saved_models import MODEL_CASES; "
        "print(jaxem.load(sys.argv[1]).responsibilities(MODEL_CASES['binomial'].data).tobytes().hex())"
    )
    output = run_python("-c", code, tmp_path / "fit", PYTHONHASHSEED="123")
    assert output.strip() == result.responsibilities(case.data).tobytes().hex()


def write_edited_sample(path, old_text, new_text):
    """Copy the sample file to `path`, with text replaced in its manifest."""
    with zipfile.ZipFile(SAMPLE_PATH) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            content = source.read(member)
            if member.endswith("json"):
                content = content.decode().replace(old_text, new_text)
            target.writestr(member, content)


def assert_reason_contains(error, path, text):
    """Search the message without the path, which may contain any text."""
    assert str(path) in str(error)
    assert text in str(error).replace(str(path), "")


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ('"version": 1', '"version": 99', "newer"),
        ("jaxem result", "other", "not a saved jaxem result"),
        ('"Normal"', '"this.Zen"', "not defined"),
        ('"k": 2', '"k": 3', "shape"),
    ],
)
def test_unsupported_files_raise(tmp_path, old_text, new_text, message):
    path = tmp_path / "fit"
    write_edited_sample(path, old_text, new_text)
    with pytest.raises(ValueError) as raised:
        jaxem.load(path)
    assert_reason_contains(raised.value, path, message)
    assert "this" not in sys.modules  # loading must not import a module that the file names


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(length=BYTE_OFFSETS)
def test_truncated_file_raises(tmp_path_factory, length):
    path = tmp_path_factory.getbasetemp() / "truncated.jaxem"
    path.write_bytes(SAMPLE_BYTES[:length])
    with pytest.raises(ValueError) as raised:
        jaxem.load(path)
    assert_reason_contains(raised.value, path, "truncated")


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(offset=BYTE_OFFSETS, bit_mask=st.integers(1, 255))
def test_corrupted_byte_raises_or_has_no_effect(tmp_path_factory, offset, bit_mask):
    content = bytearray(SAMPLE_BYTES)
    content[offset] ^= bit_mask
    path = tmp_path_factory.getbasetemp() / "corrupted.jaxem"
    path.write_bytes(content)
    try:
        result = jaxem.load(path)
    except ValueError as error:
        assert_reason_contains(error, path, "damaged")
    else:
        assert_identical(result, jaxem.load(SAMPLE_PATH))


def test_failed_save_keeps_existing_file(tmp_path, monkeypatch):
    (tmp_path / "fit").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        jaxem.load(SAMPLE_PATH).save(tmp_path / "fit")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_save_keeps_file_mode(tmp_path, monkeypatch, mode):
    path = tmp_path / "fit"
    path.touch()
    path.chmod(mode)
    modes_while_writing = set()
    write_array = np.lib.format.write_array

    def record_modes(*args, **kwargs):
        modes_while_writing.update(stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir())
        write_array(*args, **kwargs)

    monkeypatch.setattr(np.lib.format, "write_array", record_modes)
    jaxem.load(SAMPLE_PATH).save(path)
    assert modes_while_writing == {stat.S_IMODE(path.stat().st_mode)} == {mode}


def repeat_member(manifest):
    manifest["sites"] |= {str(index): "large.npy" for index in range(500)}


def declare_many_parameters(manifest):
    manifest["model"]["k"] = 2000
    manifest["schema"]["y"] |= {"names": list(range(5000)), "levels": [None] * 5000}


@pytest.mark.parametrize("edit_manifest", [repeat_member, declare_many_parameters])
def test_loading_takes_memory_in_proportion_to_file(tmp_path, edit_manifest):
    path = tmp_path / "fit"
    with zipfile.ZipFile(SAMPLE_PATH) as source, zipfile.ZipFile(path, "w") as target:
        manifest = json.loads(source.read("manifest.json"))
        edit_manifest(manifest)
        for member in source.namelist():
            target.writestr(member, json.dumps(manifest) if member == "manifest.json" else source.read(member))
        with target.open("large.npy", "w") as stream:
            np.save(stream, np.zeros(2**17))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="than the file holds"):
            jaxem.load(path)
        assert tracemalloc.get_traced_memory()[1] < 8 * path.stat().st_size
    finally:
        tracemalloc.stop()
