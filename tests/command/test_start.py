import os
import sys
from importlib.metadata import version

from tests.system.processes import REACH, finished


async def test_init_writes_a_project_whose_test_passes_and_overwrites_nothing(tmp_path):
    folder = tmp_path / '2 "My" agents'
    folder.mkdir()
    (folder / ".gitignore").write_text("mine\n")
    assert (await finished(REACH, "init", folder))[0] == 0
    assert 'App("my-agents")' in (folder / "app.py").read_text()
    assert (folder / ".gitignore").read_text() == "mine\n"
    code, out, _ = await finished(sys.executable, "-m", "pytest", "-q", cwd=folder)
    assert code == 0 and "1 passed" in out

    (folder / "app.py").unlink()
    code, _, err = await finished(REACH, "init", folder)
    assert code == 2 and "reach.yaml" in err and not (folder / "app.py").exists()


async def test_the_version_is_the_packages():
    assert (await finished(REACH, "--version"))[:2] == (0, version("reach-fabric") + "\n")


async def test_commands_complete():
    typed = {"_REACH_COMPLETE": "complete_bash", "COMP_WORDS": "reach review re", "COMP_CWORD": "2"}
    assert (await finished(REACH, env=os.environ | typed))[1].split() == ["replay"]


async def test_help_imports_nothing_heavy():
    _, _, imports = await finished(sys.executable, "-X", "importtime", REACH, "--help")
    names = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in names
    assert not names & {
        "ray",
        "redis",
        "pydantic",
        "httpx",
        "fastapi",
        "duckdb",
        "opentelemetry",
        "mcp",
        "a2a",
    }
