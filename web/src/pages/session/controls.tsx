/** How a person drives a session. */
import { useMutation } from "@tanstack/react-query";
import { useEffect, useRef, useState, type ComponentProps } from "react";
import { answer, cancel, send } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { literal } from "../../format";
import { Diff } from "../../timeline/Diff";
import type { Story } from "../../timeline/story";
import { Output } from "../../timeline/Output";
import { Panel } from "../../ui/parts";
import { Problem } from "../../ui/states";

export type Mode = Story["mode"];

/** People must see what they allow, so only what would stall the page is held back. */
const LINES_TO_APPROVE = 2000;

export function Question(props: {
  session: string;
  question: NonNullable<Schemas["Live"]["question"]>;
}) {
  const { id = "", question, detail = "", diff = "", always } = props.question;
  const [reason, setReason] = useState("");
  const reply = useMutation({
    mutationFn: (body: Schemas["NewApproval"]) => answer(props.session, id, body),
  });
  const disabled = reply.isPending || reply.isSuccess;
  const frame = useRef<HTMLDivElement>(null);
  useEffect(() => {
    // The frame and no button, so that a stray key answers nothing: Tab leads on to them.
    if (!document.activeElement?.matches("input, textarea, select"))
      frame.current?.focus({ preventScroll: true });
  }, []);
  return (
    <div className="question" data-tone="yellow" ref={frame} tabIndex={-1}>
      <Panel title="Your approval is needed">
        <pre role="alert">{literal(question)}</pre>
        {!question.includes(detail) && <Output text={detail} lines={LINES_TO_APPROVE} />}
        <Diff text={diff} lines={LINES_TO_APPROVE} />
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
        {always && <p className="muted small">Always allows: {literal(always)}</p>}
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

export function Composer(props: { session: string; busy: boolean; asked: boolean; mode: Mode }) {
  const { session, busy, asked, mode } = props;
  const [text, setText] = useState("");
  const [chosen, choose] = useState<Mode>();
  const stop = useMutation({ mutationFn: () => cancel(session) });
  const message = useMutation({
    mutationFn: (sent: string) => send(session, { text: sent, mode: busy ? undefined : chosen }),
    onSuccess: (_, sent) => {
      setText((now) => (now.startsWith(sent) ? now.slice(sent.length) : now));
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
        {busy ? (
          <button type="button" data-tone="red" onClick={() => stop.mutate()}>
            Cancel the turn
          </button>
        ) : (
          <ModeChoice mode={chosen ?? mode} choose={choose} />
        )}
        <span className="muted small" role="status">
          {busy && message.data?.steered && "Your message was passed on."}
        </span>
        <button className="primary end" disabled={!ready}>
          Send
        </button>
      </div>
      <Problem error={message.error ?? stop.error} />
    </form>
  );
}
