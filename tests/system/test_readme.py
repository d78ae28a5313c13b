import re
import sys
from pathlib import Path

from tests.system.processes import finished


async def test_the_readmes_example_runs_as_a_script(tmp_path):
    (source,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.S
    )
    (tmp_path / "newsroom.py").write_text(source)
    code, out, err = await finished(sys.executable, "newsroom.py", cwd=tmp_path)
    assert (code, err) == (0, "")
    assert out.count("summarize progress reading") == 2
    assert "\nRain fell; Rivers rose\n" in out and "  | Rain fell; Rivers rose\n" in out
    folder = tmp_path / ".reach"
    assert (folder.stat().st_mode & 0o777, (folder / ".gitignore").read_text()) == (0o700, "*\n")
