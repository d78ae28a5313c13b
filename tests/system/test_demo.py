"""The demo, from a built wheel and outside the checkout."""

import json
import os
import sys
import zipfile
from pathlib import Path

from tests.system.processes import finished

ROOT = Path(__file__).parents[2]


def events_in(tree):
    return tree["milestones"] + [event for child in tree["children"] for event in events_in(child)]


async def test_the_wheels_demo_reports_each_file_once_despite_a_kill(tmp_path):
    # With no arguments, the wheel is built from the sdist, as an installer would.
    code, _, err = await finished(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    assert code == 0, err
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name} == {
            "reach_fabric"
        }
        wheel.extractall(tmp_path / "site")

    (folder := tmp_path / "files").mkdir()
    for number in range(30):
        (folder / f"module {number}.py").write_text("def f(x):\n    if x:\n        return 1\n" * 2000)
    (folder / "notes.txt").write_text("one\ntwo\n")
    (folder / "photo.png").write_bytes(b"\x89PNG\xff")
    source = "import reach_fabric.cli.main as m, sys; print(m.__file__, file=sys.stderr); m.main()"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    code, out, err = await finished(
        sys.executable, "-c", source, "demo", folder, "--json", cwd=tmp_path, env=environment
    )

    assert code == 0 and err.startswith(str(tmp_path / "site")), err
    result = json.loads(out)
    by_name = {Path(finding["path"]).name: finding for finding in result["report"]}
    assert result["files"] == result["exactly_once"] == len(by_name) == 32
    assert [by_name[name]["read_as"] for name in ("module 0.py", "notes.txt", "photo.png")] == [
        "python",
        "text",
        "described",
    ]
    assert by_name["photo.png"]["description"] == "not meant for reading"
    assert [function["branches"] for function in by_name["module 7.py"]["functions"]] == [1] * 2000
    assert "crashed" in {event["data"]["reason"] for event in events_in(result["trace"])}
    assert "[console] message to you" in err and "photo.png" in err
