"""Thread pools and the CPU count."""

from contextvars import ContextVar
from threading import Event

import pytest

from ftkit import parallel

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("cgroups", "files", "expected"),
    [
        (None, {}, 64),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000\n"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "400000 100000\n"}, 4),
        ("0::/a/b", {"c/cpu.max": "100000 100000\n"}, 64),
        (None, V1_PERIOD | {"cpu/cpu.cfs_quota_us": "100000\n"}, 1),
        ("4:cpu,cpuacct:/docker/f00", V1_PERIOD | {"cpu/cpu.cfs_quota_us": "50000\n"}, 1),
        ("4:cpu,cpuacct:/", V1_PERIOD | {"cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        (
            "4:cpu,cpuacct:/job\n3:cpuset:/other\n0::/",
            {"cpu/job/cpu.cfs_quota_us": "250000\n", "cpu/job/cpu.cfs_period_us": "50000\n"},
            5,
        ),
    ],
)
def test_cpu_count_is_limited_by_cgroup_quotas(cgroups, files, expected, tmp_path, monkeypatch):
    for name, content in (files | ({"self": cgroups} if cgroups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(parallel, "PROCESS_CGROUPS", tmp_path / "self")
    monkeypatch.setattr(parallel, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(parallel, "_read_cpu_quotas", parallel._read_cpu_quotas.__wrapped__)
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    assert parallel.get_cpu_count() == expected


def test_map_bounds_its_read_ahead():
    items = iter(range(100))
    results = parallel.map_ordered(str, items, thread_count=3)
    assert next(results) == "0"
    assert next(items) == 7


def test_workers_inherit_context_variables():
    variable = ContextVar("variable", default="unset")
    variable.set("set")
    assert set(parallel.map_ordered(lambda _: variable.get(), range(9), 3)) == {"set"}


def test_stream_consumes_in_order_when_a_later_item_finishes_first():
    later_item_started, consumed = Event(), []

    def process(item):
        if item == 1:
            later_item_started.wait()
        if item == 3:
            later_item_started.set()
        return item

    parallel.stream_ordered(process, range(20), consumed.append, thread_count=3)
    assert consumed == list(range(20))


def test_stream_consumes_a_result_before_the_next_item_arrives():
    is_consumed = [Event() for _ in range(3)]

    def generate_items():
        for event in is_consumed:
            yield event
            assert event.wait(timeout=60)

    parallel.stream_ordered(lambda event: event, generate_items(), Event.set, thread_count=2)


def test_stream_consumes_nothing_after_a_failure():
    consumed = []
    with pytest.raises(ZeroDivisionError):
        parallel.stream_ordered(lambda item: 6 // item, [1, 2, 0, 3, 6], consumed.append, 3)
    assert consumed == [6, 3]
