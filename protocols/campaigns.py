"""A campaign: its settings, and how it stands."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from reach_fabric.protocols.section import Section

CampaignState = Literal["freezing", "scheduled", "running", "paused", "done", "cancelled", "failed"]


class CampaignSettings(Section):
    window: int = Field(default=512, ge=1, le=10_000)
    """Sends of one campaign that are on their way at once."""
    held: int = Field(default=250_000, ge=1)
    """Further ones that may wait for something of their person's, such as the morning or a receipt."""
    days: float = Field(default=7, gt=0, le=365)
    """How long its snapshot and its counts outlast its end."""


class Counts(BaseModel, frozen=True):
    """The result of a campaign's task. A member counts once, when their send has ended."""

    members: int = 0
    sent: int = 0
    dropped: int = 0
    """A rule kept it from them, or they have left the directory."""
    failed: int = 0
    unknown: int = 0
    """It may have arrived, so no rerun sends it again."""
    cancelled: int = 0

    @property
    def ended(self) -> int:
        return self.sent + self.dropped + self.failed + self.unknown + self.cancelled

    @property
    def missed(self) -> int:
        return self.members - self.sent - self.unknown

    def __str__(self) -> str:
        others = [f"{count:,} {name}" for name, count in self if count and name not in ("members", "sent")]
        return ", ".join([f"{self.sent:,} of {self.members:,} sent", *others])


class Campaign(BaseModel, frozen=True):
    id: str
    """Also that of its task."""
    audience: str
    title: str
    state: CampaignState
    counts: Counts
    sending: int
    held: int
    fraction: float
    created: datetime
    ended: datetime | None = None
    rerun_of: str | None = None
    owner: str | None = None
    waits_for: str | None = None
    failures: tuple[str, ...] = ()
    """The tasks of its first few failed sends, which are kept for review."""

    @property
    def is_open(self) -> bool:
        """One that was stopped is open until its last send is."""
        return self.ended is None or bool(self.sending or self.held)
