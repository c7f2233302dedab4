import runpy
from pathlib import Path

import pytest

cuda_options = runpy.run_path(Path(__file__).parents[1] / "setup.py")["cuda_options"]


@pytest.fixture
def nvcc(tmp_path, monkeypatch):
    """Puts an nvcc that only describes itself where it is looked for first."""

    def install(version):
        path = tmp_path / "nvcc"
        path.write_text(
            f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V0'\necho compute_90\n"
        )
        path.chmod(0o755)
        monkeypatch.setenv("CUDACXX", str(path))

    install("12.4")
    return install


@pytest.mark.parametrize(
    ("wanted", "targets"),
    [
        ("", "75-real;80-real;86-real;89-real;90"),
        ("86", "86"),
        ("8.6 7.5", "75-real;86"),
        ("SM_120, sm_75;75", "75-real;120"),
        ("Off", None),
    ],
)
def test_the_architectures_follow_the_environment(nvcc, monkeypatch, wanted, targets):
    monkeypatch.setenv("CRGNN_CUDA_ARCHS", wanted)
    assert cuda_options().get("CMAKE_CUDA_ARCHITECTURES") == targets


@pytest.mark.parametrize("wanted", ["turing", "61", ","])
def test_a_wrong_list_is_named(nvcc, monkeypatch, wanted):
    monkeypatch.setenv("CRGNN_CUDA_ARCHS", wanted)
    with pytest.raises(SystemExit, match=f"CRGNN_CUDA_ARCHS is '{wanted}'"):
        cuda_options()


@pytest.mark.parametrize(
    ("cards", "targets"),
    [("8.6\\n7.5\\n8.6", "75-real;86"), ("6.1\\n12.0", "90"), ("6.1", None), ("No devices", None)],
)
def test_native_is_the_cards_that_are_present(nvcc, tmp_path, monkeypatch, cards, targets):
    monkeypatch.setenv("CRGNN_CUDA_ARCHS", "native")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cuda_options() == {}
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{cards}\\n'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert cuda_options().get("CMAKE_CUDA_ARCHITECTURES") == targets
    nvcc("11.2")
    assert cuda_options() == {}


def test_an_old_nvcc_is_an_error_only_if_cuda_was_asked_for(nvcc, monkeypatch, capsys):
    nvcc("11.8")
    monkeypatch.delenv("CRGNN_CUDA_ARCHS", raising=False)
    assert cuda_options() == {}
    assert "for the CPU only" in capsys.readouterr().err
    monkeypatch.setenv("CRGNN_CUDA_ARCHS", "75")
    with pytest.raises(SystemExit, match=r"no nvcc of CUDA 12\.0 or later"):
        cuda_options()
