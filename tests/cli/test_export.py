import json

import pytest
from export_materials import write_run

from stereosplat.cli import main
from stereosplat.gaussians.spz import read_spz


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    write_run(tmp_path / "run")
    (tmp_path / "mine.spz").write_text("a user's file")
    monkeypatch.chdir(tmp_path)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_export_prints_the_size_and_the_loss(tmp_path, capsys):
    assert main(["export", "run", "--out", "mine.spz", "--overwrite", "--max-gaussians", "50", "--sh-degree", "1"]) == 0
    assert read_spz(tmp_path / "mine.spz")["sh_rest"].shape == (50, 3, 3)
    output = capsys.readouterr().out
    assert f"{(tmp_path / 'mine.spz').stat().st_size / 1e6:.2f} MB, 50 of 300 Gaussians" in output
    assert "on 2 held-out images" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --out mine.spz", "add --overwrite"),
        ("run --out run/point_cloud.ply --overwrite", "is the model that is being exported"),
        ("run --out a.sog", "has the suffix .sog"),
        ("run run --out a.spz", "holds one model"),
        ("run --out a.spz --stereo", "--stereo does not apply"),
        ("run --out a.mp4 --max-gaussians all", "--max-gaussians does not apply"),
        ("run --out a.spz --max-gaussians 0", "at least 1"),
        ("run --out a.mp4 --seconds nan", "--seconds is nan"),
        ("run --out a.mp4 --views img8 absent", "no view called 'absent'"),
        ("mine.spz --out a.ply", "Cannot read mine.spz"),
        ("absent --out a.ply", "does not exist"),
    ],
)
def test_bad_arguments_are_refused_and_change_no_file(tmp_path, capsys, arguments, message):
    files = read_files(tmp_path)
    assert main(["export", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert read_files(tmp_path) == files


@pytest.mark.slow
def test_viewer_directory_replaces_its_own_files_only(tmp_path, capsys):
    for budget in ("100", "200"):
        assert main(["export", "run", "--out", "site", "--max-gaussians", budget]) == 0
    [record] = json.loads((tmp_path / "site/models.json").read_text())
    assert list(tmp_path.glob("site/models/*")) == [tmp_path / "site" / record["url"]]
    assert not any(str(tmp_path).encode() in data for data in read_files(tmp_path / "site").values())

    (tmp_path / "index.html").write_text("a user's page")
    assert main(["export", "run", "--out", "."]) == 1
    assert "already holds index.html" in capsys.readouterr().err
