"""The registry of the kinds of task."""

from collections.abc import Container

from rlkit.tasks.data_task import DataTask
from rlkit.tasks.description import RunDescription
from rlkit.tasks.env_task import EnvTask
from rlkit.tasks.game_task import GameTask
from rlkit.tasks.task import Task

TASKS: dict[str, type[Task]] = {EnvTask.key: EnvTask, GameTask.key: GameTask}


def task_for(key: str, run: RunDescription, trust: bool) -> Task:
    is_recorded = run.env is None and run.demonstrations is not None
    return (DataTask if is_recorded else TASKS[key])(run, trust)


def kind_in(settings: Container[str]) -> type[Task]:
    """The kind of task that a run's settings, or a task's description, name."""
    return next((kind for key, kind in TASKS.items() if key in settings), EnvTask)
