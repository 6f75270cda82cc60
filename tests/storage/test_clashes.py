import pytest

from tacitflow.storage.clashes import check_outputs
from tacitflow.utils.errors import InputError


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for name in ("data/a.tif", "data/b.tif"):
        (tmp_path / name).write_text(name)
    (tmp_path / "soft.tif").symlink_to("data/a.tif")
    (tmp_path / "hard.tif").hardlink_to("data/a.tif")
    (tmp_path / "linked").symlink_to("data")


@pytest.mark.parametrize("name", ["soft.tif", "hard.tif", "linked/a.tif", "data/../data/a.tif", "file://{}/data/a.tif"])
def test_every_name_of_an_input_is_refused_either_way_round(tmp_path, name):
    name = name.format(tmp_path)
    for output, source in ((name, "data/a.tif"), ("data/a.tif", name)):
        with pytest.raises(InputError, match="is one of the inputs"):
            check_outputs(["new.tif", output], ["data/b.tif", source])
    check_outputs([name, "new.tif"], ["data/b.tif", "absent.tif"])


def test_two_outputs_are_not_one_file():
    with pytest.raises(InputError, match="Two results would be written to linked/new"):
        check_outputs(["data/new.flo", "linked/new.flo"], [])


def test_an_object_in_a_bucket_has_two_schemes(bucket):
    with pytest.raises(InputError, match="is one of the inputs"):
        check_outputs([f"{bucket}/a.tif"], [f"{bucket.replace('s3', 's3a', 1)}/a.tif"])
