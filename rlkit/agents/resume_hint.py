"""Words the command that continues a run which was stopped."""

import shlex

from rlkit.agents.trainer import Trainer
from rlkit.core.trust import code_in
from rlkit.settings.networks import users_models


def how_to_resume(
    trainer: Trainer, class_name: str, folder: str, seconds_left: float | None
) -> str:
    task, algo, models = trainer.task, trainer.algo, users_models(trainer.config)
    described = task.describe()
    names = {key: described[key] for key in (task.key, "evaluation_env") if key in described}
    code = " ".join([algo, *models.values()])
    is_unnamed = None in names.values() or "custom" in models.values() or "<" in code
    if is_unnamed or "__main__:" in f"{names} {code}":
        given = task.key + "".join(f", {role}={role}" for role in models)
        given += ", evaluation_env=evaluation_env" * ("evaluation_env" in names)
        given += f", algo={class_name}" * (":" in algo)
        return f"rlkit.load_agent({folder!r}, {given}).train(..., out={folder!r})"
    flags = {
        "seconds": seconds_left is not None and f"{max(seconds_left, 1):.0f}",
        "workers": trainer.placement.workers,
        "ray_address": trainer.placement.ray_address,
    }
    trust = ["--trust"] * any(code_in(described | {"algo": algo} | models))
    return shlex.join(
        ["rlkit", "resume", folder, *trust, *(f"--{k}={v}" for k, v in flags.items() if v)]
    )
