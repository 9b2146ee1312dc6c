import pytest
from support import FIXTURES

from streamd.engine import loading
from streamd.engine.core import Core
from streamd.runtime.cores import cpu_quotas, memory_limits
from streamd.runtime.providers import Runtime


@pytest.mark.parametrize(("probe_s", "streams"), [(0.3, 20), (0.001, 133)])
def test_the_first_capacity_follows_what_a_live_stream_costs(settings, monkeypatch, probe_s, streams):
    monkeypatch.setattr(loading, "_probe", lambda *_: probe_s)
    unlimited = settings.model_copy(update={"model": str(FIXTURES / "zipformer2"), "max_streams": None, "threads": 2})
    assert Core(loading.load(unlimited), unlimited).admission.capacity(0) == pytest.approx(streams, abs=1)


@pytest.mark.parametrize("cores", [1, 2, 3, 4, 8, 32, 128])
def test_the_threads_that_can_run_at_once_fit_the_cores(cores):
    workers, threads = loading.share_cores(cores, min(cores, 16))
    assert min(cores - 1, 30) <= workers + 2 * (threads - 1) <= cores
    assert loading.share_cores(cores, 1) == (1, min(cores, 8))


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a.slice/b.service", {"a.slice/cpu.max": "200000 100000", "a.slice/b.service/cpu.max": "max 1"}, [2]),
        (
            "3:memory:/docker/1\n2:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_quota_is_found(tmp_path, membership, files, quotas):
    assert list(cpu_quotas(container(tmp_path, membership, files))) == quotas


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", {"memory.max": "1500000000", "cpu.max": "150000 100000"}, [1_500_000_000]),
        ("0::/a/b", {"a/memory.max": "4096", "a/b/memory.max": "max"}, [4_096]),
        ("3:memory:/docker/1\n2:cpu:/docker/1", {"memory/memory.limit_in_bytes": "8192"}, [8_192]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "5", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_memory_limit_is_found(tmp_path, membership, files, limits):
    assert list(memory_limits(container(tmp_path, membership, files))) == limits


def test_models_are_sized_for_the_container_and_not_for_the_machine(tmp_path, monkeypatch):
    root = container(tmp_path, "0::/", {"memory.max": "150000000"})
    monkeypatch.setattr("streamd.runtime.cores.memory_limits", lambda _: memory_limits(root))
    assert Runtime("cpu", 1, tmp_path).memory_bytes == 150_000_000


def container(tmp_path, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    return tmp_path
