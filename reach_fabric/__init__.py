"""Durable mailboxes for AI agents and the people they work for."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_fabric.app import App as App
    from reach_fabric.fabric.agent import Agent as Agent
    from reach_fabric.fabric.client.blocking import SyncFabric as SyncFabric
    from reach_fabric.fabric.client.blocking import SyncTask as SyncTask
    from reach_fabric.fabric.client.blocking import connect_sync as connect_sync
    from reach_fabric.fabric.client.connect import connect as connect
    from reach_fabric.fabric.client.fabric import Fabric as Fabric
    from reach_fabric.fabric.client.inbox import InboxMessage as InboxMessage
    from reach_fabric.fabric.client.inbox import InboxPage as InboxPage
    from reach_fabric.fabric.client.reports import DeliveryReport as DeliveryReport
    from reach_fabric.fabric.client.task import Task as Task
    from reach_fabric.fabric.client.tools import Tool as Tool
    from reach_fabric.fabric.client.tools import Tools as Tools
    from reach_fabric.fabric.host.context import Context as Context
    from reach_fabric.protocols.a2a import A2AMessage as A2AMessage
    from reach_fabric.protocols.a2a import Artifact as Artifact
    from reach_fabric.protocols.a2a import Part as Part
    from reach_fabric.protocols.abilities import Abilities as Abilities
    from reach_fabric.protocols.abilities import Bucket as Bucket
    from reach_fabric.protocols.abilities import Window as Window
    from reach_fabric.protocols.alerts import Alert as Alert
    from reach_fabric.protocols.campaigns import Campaign as Campaign
    from reach_fabric.protocols.campaigns import Counts as Counts
    from reach_fabric.protocols.channel import Channel as Channel
    from reach_fabric.protocols.channel import ChannelSettings as ChannelSettings
    from reach_fabric.protocols.channel import Polled as Polled
    from reach_fabric.protocols.channel import Receipt as Receipt
    from reach_fabric.protocols.channel import SendFailed as SendFailed
    from reach_fabric.protocols.channel import Sent as Sent
    from reach_fabric.protocols.content import Action as Action
    from reach_fabric.protocols.content import Answer as Answer
    from reach_fabric.protocols.content import Attachment as Attachment
    from reach_fabric.protocols.content import Message as Message
    from reach_fabric.protocols.content import Question as Question
    from reach_fabric.protocols.content import Variant as Variant
    from reach_fabric.protocols.delivery import Button as Button
    from reach_fabric.protocols.delivery import Decision as Decision
    from reach_fabric.protocols.delivery import Delivery as Delivery
    from reach_fabric.protocols.delivery import DeliveryRecord as DeliveryRecord
    from reach_fabric.protocols.delivery import Reply as Reply
    from reach_fabric.protocols.envelope import Budget as Budget
    from reach_fabric.protocols.errors import Cause as Cause
    from reach_fabric.protocols.errors import ConfigError as ConfigError
    from reach_fabric.protocols.errors import ReachError as ReachError
    from reach_fabric.protocols.errors import Rejected as Rejected
    from reach_fabric.protocols.errors import TaskFailed as TaskFailed
    from reach_fabric.protocols.errors import TaskGone as TaskGone
    from reach_fabric.protocols.errors import Unconfirmed as Unconfirmed
    from reach_fabric.protocols.events import Event as Event
    from reach_fabric.protocols.events import Status as Status
    from reach_fabric.protocols.events import TaskTree as TaskTree
    from reach_fabric.protocols.gates import Outgoing as Outgoing
    from reach_fabric.protocols.gates import Verdict as Verdict
    from reach_fabric.protocols.goal import Goal as Goal
    from reach_fabric.protocols.inbound import Ack as Ack
    from reach_fabric.protocols.inbound import Callback as Callback
    from reach_fabric.protocols.inbound import Inbound as Inbound
    from reach_fabric.protocols.inbound import Press as Press
    from reach_fabric.protocols.inbound import Unauthentic as Unauthentic
    from reach_fabric.protocols.inbound import Unreadable as Unreadable
    from reach_fabric.protocols.outcomes import Handoff as Handoff
    from reach_fabric.protocols.outcomes import Permanent as Permanent
    from reach_fabric.protocols.outcomes import Retry as Retry
    from reach_fabric.protocols.people import Person as Person
    from reach_fabric.testing.kit import TestFabric as TestFabric
else:
    # Loaded on first use, so that the command line and each actor pay only for what they need.
    _HOMES = {
        "app": ["App"],
        "fabric.agent": ["Agent"],
        "fabric.client.blocking": ["SyncFabric", "SyncTask", "connect_sync"],
        "fabric.client.connect": ["connect"],
        "fabric.client.fabric": ["Fabric"],
        "fabric.client.inbox": ["InboxMessage", "InboxPage"],
        "fabric.client.reports": ["DeliveryReport"],
        "fabric.client.task": ["Task"],
        "fabric.client.tools": ["Tool", "Tools"],
        "fabric.host.context": ["Context"],
        "protocols.a2a": ["A2AMessage", "Artifact", "Part"],
        "protocols.abilities": ["Abilities", "Bucket", "Window"],
        "protocols.alerts": ["Alert"],
        "protocols.campaigns": ["Campaign", "Counts"],
        "protocols.channel": ["Channel", "ChannelSettings", "Polled", "Receipt", "SendFailed", "Sent"],
        "protocols.content": ["Action", "Answer", "Attachment", "Message", "Question", "Variant"],
        "protocols.delivery": ["Button", "Decision", "Delivery", "DeliveryRecord", "Reply"],
        "protocols.envelope": ["Budget"],
        "protocols.errors": [
            "Cause",
            "ConfigError",
            "ReachError",
            "Rejected",
            "TaskFailed",
            "TaskGone",
            "Unconfirmed",
        ],
        "protocols.events": ["Event", "Status", "TaskTree"],
        "protocols.inbound": ["Ack", "Callback", "Inbound", "Press", "Unauthentic", "Unreadable"],
        "protocols.gates": ["Outgoing", "Verdict"],
        "protocols.goal": ["Goal"],
        "protocols.outcomes": ["Handoff", "Permanent", "Retry"],
        "protocols.people": ["Person"],
        "testing.kit": ["TestFabric"],
    }
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
