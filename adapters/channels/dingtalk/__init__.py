"""DingTalk: a group's custom robot, and an app's work notices."""

from reach_fabric.adapters.channels.dingtalk.notice import DingTalkNotice
from reach_fabric.adapters.channels.dingtalk.robot import DingTalkRobot

__all__ = ["DingTalkNotice", "DingTalkRobot"]
