import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.e2e.gateway import run

NOBODY = 65534


async def test_with_no_gateway_running_root_works_as_the_data_directory_s_owner(executable):
    if os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("only root can become another user")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        program, data = shutil.copy(executable, folder), folder / "data"
        data.mkdir(0o700)
        os.chown(data, NOBODY, NOBODY)
        assert (await run(program, "keys", "create", "--user", "ann", "--data-dir", data)).startswith("hgw_")
        code = json.dumps({"language": "python", "code": "open('made', 'w').write('x')"})
        assert json.loads(await run(program, "tools", "call", "run_code", code, "--data-dir", data))["exit_code"] == 0
        assert list(data.glob("blobs/*/*")) and {path.stat().st_uid for path in data.rglob("*")} == {NOBODY}
