"""WeCom: a group's robot, and an app's messages."""

from reach_fabric.adapters.channels.wecom.app import WeComApp
from reach_fabric.adapters.channels.wecom.robot import WeComRobot

__all__ = ["WeComApp", "WeComRobot"]
