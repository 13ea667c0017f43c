"""The values of the `relation` column of a taxonomy's relations."""

from enum import StrEnum


class Relation(StrEnum):
    """The source is an occupation's code, except for `TASK_ACTIVITY`. `label` names the target."""

    # O*NET. Tasks and job zones are both numbered, so their ids are `task:8823` and `zone:5`.
    TASK = "task"
    TASK_ACTIVITY = "task_activity"  # From a task to a detailed work activity.
    JOB_ZONE = "job_zone"
    RELATED_OCCUPATION = "related_occupation"  # `level` is the rank, from 1.
    SOFTWARE = "software"
    # O*NET's ratings, with `importance` from 1 to 5 and `level` from 0 to 7.
    BASIC_SKILL = "basic_skill"  # Called Essential Skills from 30.3, but rated for every occupation.
    TRANSFERABLE_SKILL = "transferable_skill"
    KNOWLEDGE = "knowledge"
    ABILITY = "ability"
    WORK_ACTIVITY = "work_activity"
    # ESCO.
    ESSENTIAL_SKILL = "essential_skill"
    OPTIONAL_SKILL = "optional_skill"


# The relations whose labels say what an occupation does.
DUTY_RELATIONS = (Relation.TASK.value, Relation.ESSENTIAL_SKILL.value)
