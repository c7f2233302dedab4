from benchmarks.release import ROOT, has_preset_v1


def test_a_checkout_from_before_the_preset_v1_is_recognised(tmp_path):
    (tmp_path / "crgnn").mkdir()
    assert not has_preset_v1(tmp_path)
    (tmp_path / "crgnn/presets.py").write_text('NAMES = "default", "paper"')
    assert not has_preset_v1(tmp_path)
    assert has_preset_v1(ROOT)
