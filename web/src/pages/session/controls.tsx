/** How a person drives a session. */
import { useMutation } from "@tanstack/react-query";
import { useEffect, useRef, useState, type ComponentProps } from "react";
import { answer, cancel, send } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { literal, plural } from "../../format";
import { Diff } from "../../timeline/Diff";
import type { Event } from "../../timeline/events";
import { Head, Item } from "../../timeline/Item";
import type { Story } from "../../timeline/story";
import { Output } from "../../timeline/Output";
import { Badge, Panel } from "../../ui/parts";
import { Problem } from "../../ui/states";
import { useTooEarly, useUnsent } from "./hooks";

export type Mode = Story["mode"];

/** People must see what they allow, so only what would stall the page is held back. */
const LINES_TO_APPROVE = 2000;
/** More lines than this may need scrolling, which hidden scroll bars do not show. */
const LINES_IN_VIEW = 6;

export function Question(props: {
  session: string;
  question: NonNullable<Schemas["Live"]["question"]>;
}) {
  const { id = "", question, detail = "", diff = "", always } = props.question;
  const lines = (detail + diff).trimEnd().split("\n").length;
  const [reason, setReason] = useState("");
  const reply = useMutation({
    mutationFn: (body: Schemas["NewApproval"]) => answer(props.session, id, body),
  });
  const disabled = useTooEarly(props.question.wait_seconds) || reply.isPending || reply.isSuccess;
  const frame = useRef<HTMLDivElement>(null);
  useEffect(() => {
    // The frame and no button, so that a stray key answers nothing: Tab leads on to them.
    if (!document.activeElement?.matches("input, textarea, select"))
      frame.current?.focus({ preventScroll: true });
  }, []);
  return (
    <div className="question" data-tone="yellow" ref={frame} tabIndex={-1}>
      <Panel
        title="Your approval is needed"
        note={lines > LINES_IN_VIEW && `${plural(lines, "line")} to read`}
      >
        <div className="subject stack">
          <pre role="alert">{literal(question)}</pre>
          {!question.includes(detail) && <Output text={detail} lines={LINES_TO_APPROVE} />}
          <Diff text={diff} lines={LINES_TO_APPROVE} />
        </div>
        <form
          className="row"
          onSubmit={(event) => {
            event.preventDefault();
            reply.mutate({ allowed: false, reason });
          }}
        >
          <button
            type="button"
            className="primary"
            disabled={disabled}
            onClick={() => reply.mutate({ allowed: true })}
          >
            Allow
          </button>
          {always && (
            <button
              type="button"
              disabled={disabled}
              onClick={() => reply.mutate({ allowed: true, always: true })}
            >
              Always allow
            </button>
          )}
          <input
            aria-label="Reason for refusing"
            placeholder="If not, tell the agent why"
            value={reason}
            onChange={(event) => setReason(event.target.value)}
          />
          <button data-tone="red" disabled={disabled}>
            Refuse
          </button>
        </form>
        {always && (
          <p className="muted small">
            “Always allow” covers {literal(always)} in every session of this project, until you
            withdraw it.
          </p>
        )}
        <Problem error={reply.error} />
      </Panel>
    </div>
  );
}

/** Enter submits its form, and Shift+Enter begins a line. */
export function PromptBox(props: ComponentProps<"textarea">) {
  return (
    <textarea
      {...props}
      onKeyDown={(event) => {
        if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
        event.preventDefault();
        event.currentTarget.form?.requestSubmit();
      }}
    />
  );
}

export function ModeChoice({ mode, choose }: { mode: Mode; choose: (mode: Mode) => void }) {
  return (
    <select
      className="small"
      aria-label="Mode"
      value={mode}
      onChange={(event) => choose(event.target.value as Mode)}
    >
      <option value="act">Act: make changes</option>
      <option value="plan">Plan: only look</option>
    </select>
  );
}

/** It is drawn only during a turn, so its error ends with the turn. */
function Cancel({ session }: { session: string }) {
  const stop = useMutation({ mutationFn: () => cancel(session) });
  return (
    <>
      <button type="button" data-tone="red" onClick={() => stop.mutate()}>
        Cancel the turn
      </button>
      <Problem error={stop.error} />
    </>
  );
}

/** Shows a message that the server has stored and the model has not been given. */
export function Undelivered(props: {
  session: string;
  message: Event<"queued">;
  busy: boolean;
  blocked: boolean;
}) {
  const { session, message, busy, blocked } = props;
  const again = useMutation({ mutationFn: () => send(session, { text: message.text }) });
  const state = busy ? "waiting" : message.steers ? "goes with your next message" : "not sent";
  return (
    <Item mark="›" tone="yellow" major>
      <div className="undelivered stack">
        <Head name="Your message" time={message.time}>
          <Badge tone="yellow">{state}</Badge>
        </Head>
        <Output className="words" text={message.text} lines={30} />
        {!busy && !blocked && (
          <div>
            <button disabled={again.isPending || again.isSuccess} onClick={() => again.mutate()}>
              Send again
            </button>
          </div>
        )}
        <Problem error={again.error} />
      </div>
    </Item>
  );
}

export function Composer(props: { session: string; busy: boolean; asked: boolean; mode: Mode }) {
  const { session, busy, asked, mode } = props;
  const [text, setText] = useUnsent(session);
  const [chosen, choose] = useState<Mode>();
  const message = useMutation({
    mutationFn: (sent: string) => send(session, { text: sent, mode: busy ? undefined : chosen }),
    onSuccess: (_, sent) => {
      if (text.startsWith(sent)) setText(text.slice(sent.length));
      choose(undefined);
    },
  });
  const ready = !!text.trim() && !message.isPending;
  return (
    <form
      className={busy && !asked ? "composer stack stays" : "composer stack"}
      onSubmit={(event) => {
        event.preventDefault();
        if (ready) message.mutate(text);
      }}
    >
      <PromptBox
        aria-label="Message"
        rows={2}
        placeholder={
          busy ? "Steer the agent: it reads this at its next step" : "Go on with this session"
        }
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      <div className="row">
        {busy ? <Cancel session={session} /> : <ModeChoice mode={chosen ?? mode} choose={choose} />}
        <button className="primary end" disabled={!ready}>
          Send
        </button>
      </div>
      <Problem error={message.error} />
    </form>
  );
}
