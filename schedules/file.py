"""schedule.json: every kernel's schedule, as text."""

import json
from dataclasses import asdict

from netkiln.schedules.plan import Plan

FORMAT_VERSION = 1
FILE_NAME = "schedule.json"


def schedule_json(plan: Plan) -> str:
    groups = [{"name": group.name, **asdict(group.schedule)} for group in plan.groups]
    return json.dumps({"format_version": FORMAT_VERSION, "groups": groups}, indent=1) + "\n"
