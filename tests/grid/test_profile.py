import nbformat
import pytest
from report_materials import REPOSITORY_ROOT, write_notebook, write_profile
from study_materials import ALIAS_BOMB

from stereosplat.errors import InputError
from stereosplat.grid.profile import Profile, list_notebooks, read_notebook_parameters
from stereosplat.pipeline.settings import Settings


def test_the_notebooks_have_no_outputs_and_default_to_the_demo_profile():
    demo_parameters = Profile.load(REPOSITORY_ROOT, "demo").parameters
    for path in list_notebooks(REPOSITORY_ROOT):
        assert not any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells), path
        for name, value in read_notebook_parameters(path).items():
            assert name in ("store", "figures") or value == demo_parameters[name], path


@pytest.mark.parametrize("path", sorted(REPOSITORY_ROOT.glob("notebooks/profiles/*.yml")), ids=lambda path: path.stem)
def test_the_bundled_profiles_are_valid(path):
    assert Profile.load(REPOSITORY_ROOT, path.stem).list_run_specs()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strats: [sfm]", "parameter.* 'strats'.* starts"),
        ("settings: {stpes: 10}", "setting.* 'stpes'.* steps"),
        ("settings: {steps: many}", "steps.* 'many'"),
        ("starts: [sfm, onion]", "initialization.* 'onion'"),
        ("starts: sfm", r"starts is 'sfm'; expected a valid list\. Example: `starts: \['sfm'"),
        ("captures: [garden, 7]", r"captures\.1 is 7; expected a valid string"),
        ("with_vggt: 1", "with_vggt is 1; expected a valid boolean"),
        ("notebook_workers: 0", "notebook_workers is 0; expected greater than 0"),
        ("starts: [sfm", "Cannot read"),
        ("grid: {cap: {max_pionts: [10, 20]}}", r"grid\.cap: .*setting.* 'max_pionts'"),
        ("grid: {cap: {scenes: {stduy: 2}}}", "capture.* 'stduy'"),
        ("grid: {cap: {starts: {sfm: 1}}}", r"grid\.cap: starts\.0 is"),
        ("grid: {cap: {max_points: [25k]}}", "max_points.* '25k'"),
        ("grid: {cap: {max_points: []}}", "nothing to run"),
        ("grid: {both: {max_points: [10, 20], seed: [0, 1]}}", "max_points and seed each have several levels"),
        ("grid: {both: {scenes: {study: 2}, stride: 4}}", "both under scenes and under stride"),
        ("grid: {main: {seed: [0, 1]}}", "Vary seed in another experiment"),
        ("grid: {cap: [10, 20]}", r"grid\.cap is \[10, 20\]; expected a valid dictionary"),
        ("grid: {cap: {seed: 1}, cap: {seed: 2}}", "cap.* (twice|repeated)"),
        ("settings: {scenes: {stduy: {steps: 3}}}", "capture.* 'stduy'"),
        ("settings: {scenes: {study: 3}}", r"scenes\.study is 3; expected a valid dictionary"),
        ("settings: {vggt: one.npz}", "belongs to one capture"),
        ("slurm: gpu", "slurm is 'gpu'; expected a valid dictionary"),
        ("slurm: {partiton: gpu}", "Slurm option.* 'partiton'"),
        ("slurm: {time: soon}", "time is 'soon'"),
        pytest.param(ALIAS_BOMB, "aliases expanded", id="alias bomb"),
        ("grid: &g {cap: *g}", "recursive"),
        ("", "not a mapping"),
    ],
)
def test_the_error_names_the_file_and_the_invalid_key(tmp_path, text, message):
    write_profile(tmp_path, text)
    parameters = (
        "captures = ['demo:study', 'demo:terrace']\nstarts = ['sfm']\nwith_vggt = False\nsettings = {}\ngrid = {}"
    )
    write_notebook(tmp_path, "01_one", parameters=parameters)
    with pytest.raises(InputError, match=message) as error:
        Profile.load(tmp_path, "tiny")
    assert "tiny.yml" in str(error.value)


def test_a_users_notebook_parameter_takes_values_of_its_defaults_type(tmp_path):
    write_profile(tmp_path, "{threshold: 1, sizes: [3, 4], label: x}")
    parameters = "captures = ['demo:study']\nsettings = {}\nthreshold = 0.5\nsizes = [1]\nlabel = None"
    write_notebook(tmp_path, "01_one", parameters=parameters)
    loaded = Profile.load(tmp_path, "tiny").parameters
    assert (loaded["threshold"], loaded["sizes"], loaded["label"]) == (1, [3, 4], "x")


@pytest.mark.parametrize(
    ("name", "text", "capture", "expected"),
    [
        ("demo", None, "garden", Settings()),
        ("demo", None, None, Settings(stride=2, steps=600, max_points=60_000)),
        ("demo", "settings: {steps: 600, max_points: 60000, stride: 4}", "garden", Settings(stride=4)),
        ("mine", "captures: [garden]", None, Settings()),
        ("mine", "starts: [sfm]", "garden", Settings()),
        ("mine", "settings: {steps: 600}", "garden", Settings(steps=600)),
    ],
)
def test_the_demos_reduced_settings_apply_to_no_other_capture(tmp_path, name, text, capture, expected):
    if text:
        name = tmp_path / f"{name}.yml"
        name.write_text(text)
    profile = Profile.load(REPOSITORY_ROOT, str(name), capture)
    assert Settings.from_dict(profile.parameters["settings"]) == expected
    assert not capture or {spec.settings for spec in profile.list_run_specs()} == {expected}


def test_another_capture_drops_a_grid_that_names_scenes():
    assert Profile.load(REPOSITORY_ROOT, "paper", "demo:study").parameters["grid"] == {}


def test_a_slurm_partition_defaults_the_device_to_cuda():
    profile = Profile.load(REPOSITORY_ROOT, "full", partition="gpu")
    assert profile.parameters["settings"] == {"device": "cuda"}
    assert profile.slurm == {"partition": "gpu"}
