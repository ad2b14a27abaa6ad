"""The children of one kind, and which of their lanes can take jobs."""

from .flags import Processes
from .lane import Lane
from .member import Member
from .task_lane import TaskLane

_SPREAD_FROM = 0.1  # of a loop's places; below that one child will do, and the others can go idle


class Crew:
    """Either the children with threads, or those with an event loop."""

    def __init__(self, processes: Processes, places: int, *, runs_tasks: bool) -> None:
        self.processes, self.runs_tasks = processes, runs_tasks
        self.places = places  # in each child: its threads, or its tasks
        self.size = processes.fewest  # how many children it should have now
        self.members: tuple[Member, ...] = ()  # Other threads read it, so it is only replaced.
        self.suspects = 0  # claimed jobs that wait for an isolated child

    @property
    def lanes(self) -> list[Lane]:
        return [lane for member in self.members for lane in member.lanes]

    @property
    def room(self) -> int:
        """How many more claims its threads can take, or how many more jobs its loops can."""
        room = sum(self.room_in(lane) for _, lane in self.open_lanes())
        if len(self.members) <= self.size and not self.suspects:
            return room
        # A job that runs in a retired or isolated child keeps its place, unless it is stuck.
        taken = self.suspects + sum(lane.load for lane in self.lanes)
        taken -= sum(job.is_stuck for lane in self.lanes for job in lane.running())
        return max(min(room, self.size * self.places - taken), 0)

    def room_in(self, lane: Lane) -> int:
        if isinstance(lane, TaskLane):
            return 0 if lane.is_blocked else max(self.places - lane.load, 0)
        return 1 - lane.load

    def open_lanes(self) -> list[tuple[Member, Lane]]:
        """The lanes with room. The last one should get the next jobs."""
        usual = [each for each in self.members if each.takes_jobs and not each.is_isolated]
        found = [(each, lane) for each in usual for lane in each.lanes if self.room_in(lane)]
        if self.runs_tasks:
            light = self.places * _SPREAD_FROM
            found.sort(key=lambda pair: max(pair[1].load, light), reverse=True)
        return found

    def isolated_lane(self) -> Lane | None:
        for member in self.members:
            if member.is_isolated and member.takes_jobs and member.is_idle:
                return member.lanes[0]
        return None
