"""Feishu and Lark: a group's custom bot, and an app's bot."""

from reach_fabric.adapters.channels.feishu.app import FeishuApp
from reach_fabric.adapters.channels.feishu.bot import FeishuBot

__all__ = ["FeishuApp", "FeishuBot"]
