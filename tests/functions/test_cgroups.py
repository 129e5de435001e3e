"""Finds the CPU controller from a process's files. The lab's tests enforce quotas in the version that is mounted."""

import pytest

from ryu_dcbns.functions.cgroups import Cgroup
from ryu_dcbns.model.errors import UnavailableError


@pytest.fixture
def find_parent(tmp_path):
    def find(v2_controllers, has_v1):
        (tmp_path / "v2").mkdir()
        (tmp_path / "v2/cgroup.controllers").write_text(v2_controllers)
        (tmp_path / "v1/service").mkdir(parents=True)
        (tmp_path / "cgroup").write_text("3:cpuset:/other\n2:cpu,cpuacct:/container/service\n0::/service\n")
        mounts = [
            f"30 24 0:26 / {tmp_path}/v2 rw shared:5 - cgroup2 cgroup2 rw",
            f"31 24 0:27 / {tmp_path}/cpuset rw - cgroup cgroup rw,cpuset",
            *[f"32 24 0:28 /container {tmp_path}/v1 rw - cgroup cgroup rw,cpu,cpuacct"] * has_v1,
        ]
        (tmp_path / "mountinfo").write_text("\n".join(mounts))
        return Cgroup.find_parent(tmp_path)

    return find


@pytest.mark.parametrize(("cores", "expected"), [(0.5, "10000 20000"), (0.01, "1000 100000")])
def test_v2_delegates_the_controller_and_sets_cpu_max(find_parent, tmp_path, cores, expected):
    find_parent("cpuset cpu io", has_v1=False).create_child("function").set_quota(cores)
    assert (tmp_path / "v2/cgroup.subtree_control").read_text() == "+cpu"
    assert (tmp_path / "v2/function/cpu.max").read_text() == expected


def test_v1_nests_in_the_cgroup_of_the_process(find_parent, tmp_path):
    assert find_parent("cpuset", has_v1=True) == Cgroup(tmp_path / "v1/service", is_v2=False)


def test_a_missing_controller_is_reported(find_parent):
    with pytest.raises(UnavailableError, match="cpu controller"):
        find_parent("cpuset memory", has_v1=False)
