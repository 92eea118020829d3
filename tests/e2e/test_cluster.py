"""Three executables in their own network namespaces. With CLUSTER_FROM_SOURCE=1, the source runs in their place."""

import json
import subprocess
import sys

import pytest

from tests.cluster.lan import isolated
from tests.e2e.gateway import ROOT


@pytest.mark.timeout(600)
def test_a_kill_a_freeze_and_a_partition_under_load_lose_nothing_and_repeat_nothing(needs, tmp_path):
    needs("unshare")
    probe = subprocess.run(isolated("true"), capture_output=True, text=True, check=False)
    print(probe.stderr)  # It names what is missing: ip, nft, or a part of the kernel.
    needs("unshare", probe.returncode == 0)

    command = isolated(sys.executable, "-m", "tests.cluster.failures", tmp_path)
    report = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    print(report, f"The boxes' logs are in {tmp_path}.")

    assert report["violations"] == []
    minority = {failure["kind"]: failure["minority_status"] for failure in report["failures"]}
    assert minority == {"kill": None, "freeze": None, "partition": 503}
    # The faults did strike work in progress.
    assert report["interrupted"] >= 3 and report["repeated"] > 0
    assert report["acknowledged"] > report["tool_runs"] > 3
