/** The fold from a log to the entries of a timeline. */
import type { CheckStatus } from "../ui/parts";
import type { Event } from "./events";

export interface Single {
  kind: "single";
  seq: number;
  event: Event;
  /** What ended it: a call's result, a question's answer, a sub-agent's end. */
  end?: Event;
  /** Of a call: the latest question about it. */
  asked?: Single;
  /** Of a call: the seconds that it waited for answers. */
  waited: number;
  /** The changes that followed this prompt were undone. */
  reverted: boolean;
  /** Of a turn's end: the result of its checks. */
  checks?: CheckStatus;
}

/** `asides` are bookkeeping between two things that happened; `undone` is what a rewind took back. */
export type Entry =
  | Single
  | { kind: "asides"; seq: number; events: Event[] }
  | { kind: "undone"; seq: number; entries: Entry[] };

export interface Story {
  entries: Entry[];
  plan?: Event<"plan">;
  mode: Event<"mode_change">["mode"];
  /** Messages that the server has stored and the model has not been given. */
  undelivered: Event<"queued">[];
  /** The `seq` of the last turn's end: only a background agent outlives it. */
  settled: number;
}

const SHOWN = new Set<string>([
  "in_worktree",
  "user_message",
  "assistant_message",
  "tool_call",
  "tool_result",
  "mode_change",
  "summary",
  "window_learned",
  "approval_request",
  "notice",
  "retry",
  "plan",
  "verification",
  "attempt",
  "candidate",
  "reflection",
  "budget_warning",
  "budget_exceeded",
  "child_started",
  "error",
  "turn_complete",
] satisfies Event["type"][]);

const SILENT = new Set<string>([
  "session_start",
  "queued",
  "approval",
  "child_spend",
  "child_ended",
  "background_agent",
] satisfies Event["type"][]);

const isBlank = (line: { type: string; text?: string }) => line.type === "unreadable" && !line.text;

/** What ties an event to the one that ends it. */
function thread(event: Event): { name: string; ends: boolean } | undefined {
  switch (event.type) {
    case "tool_call":
    case "tool_result":
      return { name: `call ${event.call_id}`, ends: event.type === "tool_result" };
    case "approval_request":
    case "approval":
      return { name: `question ${event.id}`, ends: event.type === "approval" };
    case "child_started":
    case "child_ended":
      return { name: `child ${event.id}`, ends: event.type === "child_ended" };
  }
}

/** The events that no rewind took back. A later rewind may take back an earlier one. */
function standing(events: readonly Event[]): Set<Event> {
  const kept = new Set<Event>();
  let last = Infinity;
  for (const event of events.toReversed()) {
    if (event.seq > last) continue;
    if (event.type === "rewind") last = event.to;
    else kept.add(event);
  }
  return kept;
}

function undelivered(queue: Event<"queued">[], event: Event): Event<"queued">[] {
  switch (event.type) {
    case "queued":
      return [...queue.filter((each) => each.text !== event.text), event];
    case "user_message": {
      // A hook or a skill may have rewritten the prompt, which is the latest that does not steer.
      const seq = event.steering || queue.findLast((each) => !each.steers)?.seq;
      return queue.filter((each) => each.text !== event.text && each.seq !== seq);
    }
    case "turn_complete":
    case "rewind":
      return queue.filter((each) => !each.steers);
    default:
      return queue;
  }
}

function place(entries: Entry[], single: Single) {
  const last = entries.at(-1);
  const running = last?.kind === "single" && last.event.type === "tool_call" && !last.end;
  if (running && single.event.type === "approval_request") {
    // A call's entry will hold its result, which comes after the answer.
    last.asked = single;
    entries.splice(-1, 0, single);
  } else if (SHOWN.has(single.event.type)) entries.push(single);
  else if (last?.kind === "asides") last.events.push(single.event);
  else entries.push({ kind: "asides", seq: single.seq, events: [single.event] });
}

export function tell(events: readonly Event[], reverted: readonly number[]): Story {
  const story: Story = { entries: [], mode: "act", undelivered: [], settled: 0 };
  const stands = standing(events);
  const open = new Map<string, Single>();
  let undone: Entry[] | undefined;
  let checks: CheckStatus | undefined;

  for (const event of events) {
    const single: Single = {
      kind: "single",
      seq: event.seq,
      event,
      waited: 0,
      reverted: reverted.includes(event.seq),
    };
    story.undelivered = undelivered(story.undelivered, event);
    const tie = thread(event);
    const begun = tie?.ends && open.get(tie.name);
    if (begun) {
      begun.end = event;
      open.delete(tie.name);
      if (event.type === "approval")
        for (const each of open.values())
          each.waited += (event.time ?? 0) - (begun.event.time ?? 0);
      continue;
    }
    if (tie && !tie.ends) open.set(tie.name, single);
    if (event.type === "verification" && event.status && !event.before) checks = event.status;
    if (event.type === "turn_complete") {
      story.settled = event.seq;
      single.checks = checks;
      checks = undefined;
    }
    if (event.type === "mode_change") story.mode = event.mode;
    if (event.type === "plan" && stands.has(event)) story.plan = event;
    if (SILENT.has(event.type) || isBlank(event)) continue;
    if (event.type === "assistant_message" && !event.text && !event.reasoning) continue;

    if (event.type === "rewind") {
      undone = undefined;
    } else if (stands.has(event)) {
      place(story.entries, single);
      undone = undefined;
    } else {
      if (!undone) story.entries.push({ kind: "undone", seq: event.seq, entries: (undone = []) });
      place(undone, single);
    }
  }
  return story;
}
