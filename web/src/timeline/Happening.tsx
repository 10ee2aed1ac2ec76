/** How each kind of event looks. */
import { memo } from "react";
import { oneLine, percent, share, whole } from "../format";
import { Badge, CHECK_STYLES, type CheckStatus, type Tone } from "../ui/parts";
import { Said } from "../ui/states";
import { Diff } from "./Diff";
import type { Event, Step } from "./events";
import { Head, Item } from "./Item";
import { Markdown } from "./Markdown";
import { Fold, Output } from "./Output";
import { Asked, Call, Child, TurnEnd } from "./work";

const STEPS = {
  pending: ["○", "muted"],
  in_progress: ["◉", "cyan"],
  done: ["●", "green"],
  failed: ["✗", "red"],
} as const;

function Point(props: { mark: string; tone: Tone; label: string; text: string }) {
  return (
    <li data-tone={props.tone}>
      <span className="toned" role="img" aria-label={props.label}>
        {props.mark}
      </span>
      {oneLine(props.text, 2000)}
    </li>
  );
}

export function Steps({ steps }: { steps: Step[] }) {
  return (
    <ol className="steps small">
      {steps.map(({ text, status = "pending" }, at) => (
        <Point
          key={at}
          mark={STEPS[status][0]}
          tone={STEPS[status][1]}
          label={status.replace("_", " ")}
          text={text}
        />
      ))}
    </ol>
  );
}

export function Remark({
  mark,
  tone = "muted",
  text,
}: {
  mark: string;
  tone?: Tone;
  text: string;
}) {
  return (
    <Item mark={mark} tone={tone}>
      <Output
        className="remark"
        text={text}
        lines={12}
        draw={(shown) => (
          <pre>
            <Said text={shown} />
          </pre>
        )}
      />
    </Item>
  );
}

const CHECK_TITLES = {
  passed: "Checks passed",
  failing: "Checks failed",
  not_checked: "Not checked",
};

/** Logs of the first release, and the checks of a plan's steps, have no `status`. */
function statusOf({ status, checks }: Event<"verification">): CheckStatus {
  if (status === "not_checked") return status;
  return status === "failing" || checks.some((check) => !check.passed) ? "failing" : "passed";
}

function Checks({ event }: { event: Event<"verification"> }) {
  const status = statusOf(event);
  const { mark, tone } = CHECK_STYLES[status];
  // What passed before the change, or beside a failure, is no success.
  const passing = status === "passed" && !event.before ? "green" : "muted";
  return (
    <Item mark={mark} tone={status === "passed" ? passing : tone} major>
      <Head
        name={CHECK_TITLES[status]}
        about={event.before ? "before any change" : ""}
        time={event.time}
      >
        {event.checks.map(({ name, passed }, at) => (
          <Badge key={at} tone={passed ? passing : "red"}>
            {passed ? "✓" : "✗"} {oneLine(name, 32)}
          </Badge>
        ))}
      </Head>
      <Output className="words" text={event.summary ?? ""} lines={8} />
      {event.checks.map(({ passed, detail = "" }, at) => (
        <Output key={at} className={passed ? "aside" : "output failed"} text={detail} lines={8} />
      ))}
    </Item>
  );
}

/** Green is for the checks that follow, so a chosen fix does not get it. */
function Candidate({ event }: { event: Event<"candidate"> }) {
  const { number, place, diagnosis, diff, result, chosen } = event;
  return (
    <Item mark={chosen ? "★" : "◇"} tone={chosen ? "blue" : "muted"} major={chosen}>
      <Head name={`Candidate ${number}`} about={oneLine(place, 300)} time={event.time}>
        {chosen && <Badge tone="blue">chosen</Badge>}
      </Head>
      <Output className="aside" text={diagnosis} lines={chosen ? 12 : 3} />
      <Diff text={diff} lines={chosen ? 40 : 10} />
      <Output className="words" text={chosen ? `Why it won: ${result}` : result} />
    </Item>
  );
}

interface Props {
  event: Event;
  end?: Event;
  /** If it has no end, that is still to come. */
  running: boolean;
  /** It does not begin before a question is answered. */
  waiting: boolean;
  waited: number;
  reverted: boolean;
  checks?: CheckStatus;
}

export const Happening = memo(function Happening({
  event,
  end,
  running,
  waiting,
  waited,
  reverted,
  checks,
}: Props) {
  switch (event.type) {
    case "user_message":
      return (
        <Item mark="›" tone="magenta" major>
          <div className="prompt">
            <Head name="Prompt" time={event.time}>
              {reverted && <Badge tone="yellow">changes undone</Badge>}
            </Head>
            <Output className="words" text={event.text} lines={30} />
          </div>
        </Item>
      );
    case "assistant_message":
      return (
        <Item
          mark={event.text ? "K" : "…"}
          tone={event.text ? "cyan" : "muted"}
          major={!!event.text}
        >
          {event.reasoning && (
            <Fold summary="thinking">
              <Output className="aside" text={event.reasoning} lines={100} />
            </Fold>
          )}
          <Markdown text={event.text ?? ""} />
          {event.cut_off && (
            <p>
              <Badge tone="yellow">
                {/* A reply that was cancelled or lost never got its counts. */}
                {event.usage?.completion_tokens ? "cut off at the output limit" : "broken off"}
              </Badge>
            </p>
          )}
        </Item>
      );
    case "tool_call":
      return (
        <Call
          call={event}
          result={end?.type === "tool_result" ? end : undefined}
          waiting={waiting}
          waited={waited}
          running={running}
        />
      );
    case "tool_result":
      return <Call result={event} running={false} />;
    case "approval_request":
      return (
        <Asked
          question={event}
          answer={end?.type === "approval" ? end : undefined}
          running={running}
        />
      );
    case "child_started":
      return (
        <Child
          start={event}
          end={end?.type === "child_ended" ? end : undefined}
          running={running}
        />
      );
    case "turn_complete":
      return <TurnEnd event={event} checks={checks} />;
    case "verification":
      return <Checks event={event} />;
    case "candidate":
      return <Candidate event={event} />;
    case "attempt":
      return (
        <Remark
          mark="↻"
          text={`Attempt ${event.number}${event.chosen ? ", whose changes were applied" : ""}: ${event.summary}`}
        />
      );
    case "plan":
      return (
        <Item mark="≡" tone="blue" major>
          <Head name={event.todo ? "To do" : "Plan"} time={event.time} />
          <Steps steps={event.steps} />
        </Item>
      );
    case "reflection":
      return (
        <Item mark="◇" tone="violet" major>
          <Head name="Reflection" time={event.time} />
          <Markdown text={event.assessment} />
          <ul className="steps small">
            {event.issues?.map((text, at) => (
              <Point key={at} mark="!" tone="yellow" label="issue" text={text} />
            ))}
            {event.corrections?.map((text, at) => (
              <Point key={at} mark="→" tone="cyan" label="correction" text={text} />
            ))}
          </ul>
        </Item>
      );
    case "summary": {
      const sizes = event.tokens_before
        ? ` from ${whole(event.tokens_before)} to ${whole(event.tokens_after)} tokens`
        : "";
      return (
        <Item mark="≡" tone="muted">
          <Fold summary={`The context was compressed${sizes}`}>
            <Output text={event.text} lines={60} />
          </Fold>
        </Item>
      );
    }
    case "error":
      return <Remark mark="✗" tone="red" text={event.message} />;
    case "notice":
      return event.level === "warning" ? (
        <Remark mark="!" tone="yellow" text={event.text} />
      ) : (
        <Remark mark="i" text={event.text} />
      );
    case "retry":
      return <Remark mark="↻" tone="yellow" text={`${event.reason} Trying again.`} />;
    case "mode_change":
      return event.mode === "plan" ? (
        <Remark
          mark="◈"
          tone="magenta"
          text="[PLAN] The agent looks and plans; it changes nothing."
        />
      ) : (
        <Remark mark="◈" tone="green" text="[ACT] The agent makes changes." />
      );
    case "budget_warning":
      return (
        <Remark
          mark="!"
          tone="yellow"
          text={`${percent(share(event.used, event.limit) ?? 1)} of the ${event.budget} budget is used.`}
        />
      );
    case "budget_exceeded":
      return (
        <Remark
          mark="■"
          tone="red"
          text={`The ${event.budget} budget is spent (${whole(event.used)} of ${whole(event.limit)}).`}
        />
      );

    case "in_worktree":
      return <Remark mark="i" text={`It works in the worktree ${event.name}: ${event.path}`} />;
    case "window_learned":
      return (
        <Remark
          mark="i"
          text={`The model's window turned out to be ${whole(event.window)} tokens.`}
        />
      );
    default:
      return null;
  }
});
