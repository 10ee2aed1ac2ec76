/** Entries for work that begins and ends: calls, questions, sub-agents, and whole turns. */
import { use, useState } from "react";
import { Link } from "react-router";
import { count, duration, fixed, oneLine, percent, plural, share } from "../format";
import { Badge, type CheckStatus, Outcome, outcomeStyle, refusal } from "../ui/parts";
import { Diff } from "./Diff";
import type { Event, Usage } from "./events";
import { Head, Images, IsTarget, Item } from "./Item";
import { Markdown } from "./Markdown";
import { Fold, Output } from "./Output";

/** Logs have no other sign of a call that was cancelled. */
const INTERRUPTED = "Interrupted before a result was recorded.";

function fault({ refused, content }: Event<"tool_result">): string {
  if (refused) return refusal(refused);
  return content.startsWith(INTERRUPTED) ? "interrupted" : "failed";
}

function Unended({ running, waiting }: { running: boolean; waiting?: boolean }) {
  return <Outcome outcome={running ? (waiting ? "waiting" : "running") : "unfinished"} />;
}

function spent({
  steps,
  usage,
  seconds,
}: {
  steps: number;
  usage: Usage;
  seconds: number;
}): string {
  const { prompt_tokens: read = 0, completion_tokens: written = 0 } = usage;
  const parts = [
    steps && plural(steps, "step"),
    read + written && `${count(read)} in · ${count(written)} out`,
    usage.cached_tokens && `${percent(share(usage.cached_tokens, read))} cached`,
    usage.write_seconds && `${fixed(written / usage.write_seconds)} tok/s`,
    duration(seconds),
  ];
  return parts.filter(Boolean).join(" · ");
}

export function Call(props: {
  call?: Event<"tool_call">;
  result?: Event<"tool_result">;
  waiting?: boolean;
  waited?: number;
  running: boolean;
}) {
  const { call, result } = props;
  const [opened, setOpened] = useState(false);
  const failedLines = use(IsTarget) ? 200 : 12;
  const seconds = (result?.seconds ?? 0) - (props.waited ?? 0);
  const failed = result?.is_error;
  const name = call?.name ?? result?.name ?? "";
  // The sub-agent's own entry follows, with its task and its report.
  const repeated = name === "Agent" && !failed;
  return (
    <Item mark={result ? (failed ? "✗" : "✓") : "▸"} tone={failed ? "red" : "cyan"}>
      <Head name={oneLine(name)} about={oneLine(call?.summary ?? "", repeated ? 60 : 300)}>
        {!result && <Unended running={props.running} waiting={props.waiting} />}
        {failed && <Badge tone="red">{fault(result)}</Badge>}
        <span className="end">
          {seconds >= 0.1 && `${duration(seconds)} · `}
          {call && (
            <button className="plain" aria-expanded={opened} onClick={() => setOpened(!opened)}>
              details
            </button>
          )}
        </span>
      </Head>
      {opened && <Output text={JSON.stringify(call?.arguments, null, 2)} lines={40} />}
      {result?.diff && <Diff text={result.diff} />}
      {result && (opened || !repeated) && (
        <Output
          text={result.content}
          lines={failed ? failedLines : 5}
          className={failed ? "output failed" : result.diff ? "aside" : "output"}
        />
      )}
      <Images images={result?.images} />
    </Item>
  );
}

export function Asked(props: {
  question: Event<"approval_request">;
  answer?: Event<"approval">;
  running: boolean;
}) {
  const { question, answer } = props;
  const allowed = question.kind === "question" ? "answered" : "allowed";
  const verdict = answer?.allowed ? (answer.always ? "always allowed" : allowed) : "refused";
  return (
    <Item mark="?" tone="yellow">
      <Head name="Asked" about={oneLine(question.question, 2000)}>
        <Badge tone={answer ? (answer.allowed ? "green" : "red") : "muted"}>
          {answer ? verdict : props.running ? "waiting" : "no answer"}
        </Badge>
      </Head>
      {answer?.reason && <Output className="aside" text={answer.reason} />}
      {(question.detail || question.diff) && (
        <Fold summary="what it was about">
          <Output text={question.detail ?? ""} lines={40} />
          <Diff text={question.diff ?? ""} />
        </Fold>
      )}
    </Item>
  );
}

export function Child(props: {
  start: Event<"child_started">;
  end?: Event<"child_ended">;
  running: boolean;
}) {
  const { start, end } = props;
  return (
    <Item mark="◆" tone="violet">
      <div className="card stack">
        <Head
          name={oneLine(start.name)}
          about={start.background ? "background agent" : "sub-agent"}
        >
          {end ? <Outcome outcome={end.outcome} /> : <Unended running={props.running} />}
          <Link to={`?${new URLSearchParams({ agent: start.id })}`}>Open its timeline</Link>
        </Head>
        <Output className="aside" text={start.task} lines={3} />
        {end && (
          <>
            <Markdown text={end.result} lines={8} />
            <p className="rule">{spent(end)}</p>
          </>
        )}
      </div>
    </Item>
  );
}

export function TurnEnd({
  event,
  checks,
}: {
  event: Event<"turn_complete">;
  checks?: CheckStatus;
}) {
  return (
    <Item mark="■" tone={outcomeStyle(event.outcome, checks).tone}>
      <p className="rule">
        <Outcome outcome={event.outcome} checks={checks} /> {spent(event)}
      </p>
    </Item>
  );
}
