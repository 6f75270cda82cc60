"""What is on a store now, at the cost of few requests."""

import os

import botocore.session

from tacitflow import storage
from tacitflow.datasets.overlap import shared_frames
from tacitflow.datasets.sets import get_dataset
from tests.footage.test_stores import traffic  # noqa: F401 (a fixture)
from tests.support import TINY_CONFIG, config_of, options, write_drive


def test_what_another_process_writes_after_a_listing_is_seen(bucket):
    old, new = f"{bucket}/folder/old", f"{bucket}/folder/new"
    storage.write(old, b"abc")
    stamp = storage.listing(f"{bucket}/folder").stamps["old"]
    assert stamp == storage.stamp(old)
    other = botocore.session.get_session().create_client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    for key in ("folder/old", "folder/new"):
        other.put_object(Bucket=storage.name(bucket), Key=key, Body=b"longer")
    assert (storage.exists(new), storage.is_file(new), storage.size(old)) == (True, True, 6)
    assert storage.stamp(old) != stamp
    with storage.reading(old) as file:
        assert file.read() == b"longer"


def test_frames_of_one_size_cost_no_request_each(bucket, s3_server, traffic):  # noqa: F811
    files = {f"{bucket}/data/{n:05d}_img{m}.ppm": bytes([n, m]) for n in range(1, 41) for m in (1, 2)}
    files[f"{bucket}/data/00040_img2.ppm"] = files[f"{bucket}/data/00001_img1.ppm"]
    s3_server.pipe(files | {f"{bucket}/chairs_split.txt": b"1\n2\n" * 20})
    sets = 'data.train=[{"sets": ["chairs"]}]', 'data.validation=["chairs"]', f"data.root={bucket}"
    traffic.requests = 0
    data = get_dataset(config_of(TINY_CONFIG, *sets).data)
    assert shared_frames(data.train, data.validation[0]) == (1, 40)
    assert traffic.requests < 30


def test_a_resume_reads_a_frame_that_was_repaired(tiny, bucket, s3_server, tmp_path):
    frame = write_drive(tmp_path / "data", count=2)[1]
    s3_server.put(str(tmp_path / "data"), f"{bucket}/data", recursive=True)
    write_drive(tmp_path / "more", count=2, drive=1)
    s3_server.put(f"{tmp_path}/more/", f"{bucket}/data", recursive=True)
    url = f"{bucket}/{frame.relative_to(tmp_path)}"
    storage.write(url, frame.read_bytes()[:200])
    run = *options('data.train=[{"sets": ["kitti_raw"]}]'), "--data", f"{bucket}/data", "--run-dir", "run"
    assert "were unreadable" in tiny(*run).refusal()
    storage.write(url, frame.read_bytes())
    resumed = tiny(*run)
    assert (resumed.code, "Skipped a pair" in resumed.err) == (0, False)
