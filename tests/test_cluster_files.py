from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/cluster/aws.yaml"])
def test_a_cluster_file_fits_rays_schema_and_ships_the_whole_package(name):
    config = prepare_config(yaml.safe_load((ROOT / name).read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token"
    shipped = set(config["file_mounts"].values())
    assert all((ROOT / path).exists() for path in shipped)
    assert {path.name for path in (ROOT / "reach_fabric").iterdir() if path.is_symlink()} < shipped
