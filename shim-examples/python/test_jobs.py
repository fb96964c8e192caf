from pathlib import Path

import pytest

from jobs import MAX_FILE_BYTES, Job, parse_quantity, read_jobs

EXAMPLE = Path(__file__).with_name("jobs.toml")
JOB = '[[job]]\nname = "a"\ncommand = "true"\n'


def read(tmp_path, text):
    path = tmp_path / "jobs.toml"
    path.write_bytes(text.encode())
    return read_jobs(path)


def test_what_is_left_out_has_a_default(tmp_path):
    job = Job("a", ["/bin/sh", "-c", "true"], 1, 0, "root.default", {"vcore": 1000})
    assert read(tmp_path, JOB) == [job]


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    text = EXAMPLE.read_text().replace("\n", "\r\n").replace("count = 4", 'count = "4"')
    assert read(tmp_path, f"\ufeff{text}") == read_jobs(EXAMPLE)
    assert read_jobs(EXAMPLE)[0].resources == {"vcore": 500, "memory": 64 << 20}


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("vcore", "7.201", 7201),
        ("vcore", "500m", 500),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "2 G", 2_000_000_000),
        ("gpu", "2", 2),
    ],
)
def test_quantities_are_exact(resource, text, amount):
    assert parse_quantity(resource, text) == amount


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "one or more"),
        ("[job]\nname = 'a'", "one or more"),
        ("[[job]\n", "line 1"),
        ("[[job]]\ncommand = 'true'", "job 1: name"),
        ("[[job]]\nname = 'a'\ncommand = ['sleep', 1]", "job 1: command"),
        (JOB + JOB, "job 2: there is already a job named 'a'"),
        (JOB + "cuont = 2", "unknown key 'cuont'"),
        (JOB + "count = 0", "count: '0' is not a whole number"),
        (JOB + "priority = 2147483648", "priority"),
        (JOB + "resources = { cpu = 1 }", "vcore, not cpu"),
        (JOB + "resources = { vcore = -1 }", "vcore: '-1' is not an amount"),
        (JOB + "resources = { memory = '512m' }", "memory: '512m' is not an amount"),
        (JOB + "resources = { memory = '8Ei' }", "too large"),
        (JOB + "count = 100000\n" + JOB.replace('"a"', '"b"'), "limit of 100000"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "limit of 4 MiB", id="large"),
        pytest.param("job = " + "[" * 5000, "nested", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
