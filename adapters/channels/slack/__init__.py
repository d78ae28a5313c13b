"""Slack, through the Web API or an incoming webhook."""

from reach_fabric.adapters.channels.slack.channel import SlackChannel

__all__ = ["SlackChannel"]
