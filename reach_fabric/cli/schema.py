"""`reach schema`."""

from reach_fabric.cli.common import AsJson


def schema(as_json: AsJson = False) -> None:
    """Print the JSON Schema of reach.yaml, for your editor."""
    from reach_fabric.adapters.config_schema import config_schema
    from reach_fabric.cli.output import print_json

    print_json(config_schema(), indent=-1 if as_json else 1)
