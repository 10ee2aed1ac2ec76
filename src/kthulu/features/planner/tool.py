"""Plan: propose steps, refine them, and end each one through its own check."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from kthulu.features.planner.steps import Planned, Status, Step, latest
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolDefinition
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.workspace.workspace import User

MAX_STEPS = 30
Shell = Callable[[str, Context], Awaitable[Action]]
_TEXT, _TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
_STEP = {"type": "object", "properties": {"text": _TEXT, "tools": _TEXTS, "check": _TEXT}}


class PlanArguments(Struct):
    task: str = ""
    options: tuple[str, ...] = ()
    decision: str = ""
    steps: tuple[Step | str, ...] = ()
    step: int = 0
    status: Status | None = None


class Plan(Tool):
    # The order of the properties is the order in which the model writes, and so reasons.
    definition = ToolDefinition(
        "Plan",
        "Use before a large change, once you have read the code. Give steps to propose or revise; "
        "step and status to report; step and steps to split one. A step's check is a command that "
        "must pass.",
        {
            "type": "object",
            "properties": {
                "task": _TEXT,
                "options": _TEXTS,
                "decision": _TEXT,
                "steps": {"type": "array", "items": _STEP | {"required": ["text"]}},
                "step": {"type": "integer"},
                "status": {"type": "string", "enum": ["in_progress", "done", "failed"]},
            },
        },
    )
    arguments = PlanArguments
    argument_aliases: ClassVar = {"understanding": "task", "plan": "steps"}

    def __init__(self, user: User, shell: Shell) -> None:
        self._user, self._shell = user, shell
        self.declined = False
        """The user turned a plan down in this turn, and has approved none since."""

    async def prepare(self, arguments: PlanArguments, context: Context) -> Action:
        plan, number = latest(context.state.standing()), arguments.step
        steps = [Step(each) if isinstance(each, str) else each for each in arguments.steps]
        if not all(step.text.strip() for step in steps):
            raise ToolError("Every step needs a text.")
        # Only its check can say that such a step is done.
        steps = [replace(s, status="pending") if s.check else s for s in steps]
        if not number and not arguments.status and steps:
            revised = _revised(plan, arguments, steps)
            return Action("read", "propose", partial(self._propose, context, revised))
        if plan is None or not (steps or arguments.status):
            raise ToolError("Give steps to make a plan, and then step and status to report on one.")
        if not 1 <= number <= len(plan.steps):
            raise ToolError(f"Give a step from 1 to {len(plan.steps)}:\n{plan.listed()}")
        step = plan.steps[number - 1]
        if steps:
            steps[-1] = replace(steps[-1], check=steps[-1].check or step.check, status="pending")
            split = _with_step_replaced(plan, number, steps)
            return Action("read", f"split step {number}", partial(self._propose, context, split))
        if not plan.approved and (self.declined or context.state.mode == "plan"):
            raise ToolError("The user has not approved this plan, so its steps cannot begin.")
        status, summary = arguments.status or step.status, f"step {number} {arguments.status}"
        if status != "done" or not step.check:
            return Action("read", summary, partial(_report, context, plan, number, status, None))
        # As a command of this call, so that it is judged, confined and checkpointed like any other.
        check = await self._shell(step.check, context)
        run = partial(_report, context, plan, number, status, check)
        return replace(check, summary=f"step {number}: {one_line(step.check)}", run=run)

    async def _propose(self, context: Context, plan: Planned) -> Output:
        planning = context.state.mode == "plan"
        asks = self._user.present and (planning or not (self._user.yes or plan.approved))
        _record(context, replace(plan, approved=not planning and not asks))
        if not asks and planning:
            return Output("Recorded. Now answer with the plan; the user decides what comes next.")
        if asks:
            question = "Leave plan mode and carry out" if planning else "Carry out"
            request = ev.ApprovalRequest(f"{question} this plan?", "plan", plan.reasons())
            answer = await context.ask(replace(request, needs_person=True))
            self.declined = not answer.allowed
            if answer.reason and self.declined:
                return Output(f"Not approved. Call Plan again with this change: {answer.reason}")
            if self.declined:
                return Output("The user turned this plan down. Change nothing; ask what they want.")
            context.emit(replace(plan, approved=True, approved_checks=plan.checks))
            if planning:
                context.emit(ev.ModeChange("act"))
        how = "End each step with Plan(step, status), in one reply with your next call."
        return Output(f"Go ahead. {how}\n{plan.listed()}")


def _revised(plan: Planned | None, arguments: PlanArguments, steps: list[Step]) -> Planned:
    """While a plan is under way, new steps refine it: approval and progress carry over."""
    _check_count(len(steps))
    if plan is None or not plan.open:
        plan = Planned(())
    before = {(step.text, step.check): step.status for step in plan.steps}
    kept = (
        replace(s, status=before.get((s.text, s.check), s.status)) if s.status == "pending" else s
        for s in steps
    )
    same_course = arguments.decision in ("", plan.decision) and any(
        (step.text, step.check) in before for step in steps
    )
    return Planned(
        tuple(kept),
        arguments.task or plan.task,
        arguments.options or plan.options,
        arguments.decision or plan.decision,
        plan.approved and same_course,
        plan.approved_checks,
    )


def _with_step_replaced(plan: Planned, number: int, steps: list[Step]) -> Planned:
    _check_count(len(plan.steps) - 1 + len(steps))
    return replace(plan, steps=(*plan.steps[: number - 1], *steps, *plan.steps[number:]))


def _check_count(count: int) -> None:
    if count > MAX_STEPS:
        raise ToolError(f"A plan has at most {MAX_STEPS} steps. Make them larger.")


async def _report(
    context: Context, plan: Planned, number: int, status: Status, check: Action | None
) -> Output:
    step, output = plan.steps[number - 1], await check.run() if check else Output("")
    if check:
        detail = "\n".join(output.content.splitlines()[-10:]) if output.is_error else ""
        context.emit(ev.Verification((ev.Check(step.check, not output.is_error, detail),)))
    plan = _with_step_replaced(
        plan, number, [replace(step, status="failed" if output.is_error else status)]
    )
    if output.is_error:
        _record(context, plan)
        text = f"Step {number} failed its check. Fix it and report again, or revise the plan."
        return Output(f"{text}\n{output.content}", is_error=True)
    text = f"Step {number} is {status}."
    if status == "done" and plan.open:  # which saves a call to say that the next has begun
        following = plan.steps[(number := plan.open[0]) - 1]
        plan = _with_step_replaced(plan, number, [replace(following, status="in_progress")])
        text += f" Now step {number}: {following.text}"
    _record(context, plan)
    return Output(text)


def _record(context: Context, plan: Planned) -> None:
    context.emit(plan)
    context.emit(plan.shown())
