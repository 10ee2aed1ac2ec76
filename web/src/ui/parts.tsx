/** The small things that every page is made of. */
import { Fragment, useId, type ReactNode } from "react";
import { percent, whole } from "../format";

export type Tone = "cyan" | "magenta" | "violet" | "blue" | "green" | "yellow" | "red" | "muted";

export function Heading({ title, children }: { title: string; children?: ReactNode }) {
  return (
    <header className="heading">
      <title>{`${title} · Kthulu`}</title>
      <h1>{title}</h1>
      {children}
    </header>
  );
}

export function Panel(props: {
  title: string;
  note?: ReactNode;
  tone?: Tone;
  children: ReactNode;
}) {
  const id = useId();
  return (
    <section className="panel stack" aria-labelledby={id} data-tone={props.tone}>
      <header>
        <h2 id={id}>{props.title}</h2>
        {props.note && <span>{props.note}</span>}
      </header>
      {props.children}
    </section>
  );
}

export function Stat(props: { label: string; value: string; note?: string; tone?: Tone }) {
  return (
    <div className="stat" data-tone={props.tone}>
      <dt>{props.label}</dt>
      <dd>
        <b>{props.value}</b>
        {props.note}
      </dd>
    </div>
  );
}

export function Badge({ tone, children }: { tone: Tone; children: ReactNode }) {
  return (
    <span className="badge" data-tone={tone}>
      {children}
    </span>
  );
}

export const OUTCOMES = ["done", "failed", "stopped", "interrupted", "unfinished"] as const;

export const OUTCOME_TONES: Partial<Record<string, Tone>> = {
  done: "blue", // green is for work whose checks passed
  failed: "red",
  stopped: "yellow",
  interrupted: "violet",
  running: "cyan",
  waiting: "yellow",
};

const REFUSALS: Partial<Record<string, string>> = {
  user: "refused by you",
  rule: "refused by a rule",
  hook: "refused by a hook",
  feature: "refused by Kthulu",
  nobody: "nobody to ask",
};

export const refusal = (by: string) => REFUSALS[by] ?? "refused";

export type CheckStatus = "passed" | "failing" | "not_checked";

export const CHECK_STYLES = {
  passed: { mark: "✓", tone: "green", label: "checks passed" },
  failing: { mark: "✗", tone: "red", label: "checks failing" },
  not_checked: { mark: "?", tone: "yellow", label: "not checked" },
} as const;

/** A turn can end as done while its checks fail, so `done` takes its colour from them. */
export function outcomeStyle(outcome: string, checks?: CheckStatus): { tone: Tone; label: string } {
  if (outcome !== "done" || !checks)
    return { tone: OUTCOME_TONES[outcome] ?? "muted", label: outcome };
  return { tone: CHECK_STYLES[checks].tone, label: `done, ${CHECK_STYLES[checks].label}` };
}

export function Outcome({ outcome, checks }: { outcome: string; checks?: CheckStatus }) {
  const { tone, label } = outcomeStyle(outcome, checks);
  return (
    <Badge tone={tone}>
      <span className={outcome === "running" || outcome === "waiting" ? "dot beating" : ""}>
        {label}
      </span>
    </Badge>
  );
}

/** Names and values. An empty value is left out. */
export function Facts({ of }: { of: Record<string, ReactNode> }) {
  return (
    <dl className="facts">
      {Object.entries(of).map(
        ([name, value]) =>
          (value || value === 0) && (
            <Fragment key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </Fragment>
          ),
      )}
    </dl>
  );
}

/** A bar of shares. It only repeats figures that stand beside it. */
export function Meter({ parts, tall }: { parts: { share: number; tone: Tone }[]; tall?: boolean }) {
  return (
    <span className={tall ? "meter tall" : "meter"} aria-hidden>
      {parts.map(
        ({ share, tone }, at) =>
          share > 0 && <span key={at} data-tone={tone} style={{ width: `${share * 100}%` }} />,
      )}
    </span>
  );
}

export function Rate({ part, of, tone }: { part: number; of: number; tone: Tone }) {
  const rate = of ? Math.min(part / of, 1) : null;
  return (
    <span className="rate">
      <span className="muted">{of > 0 && `${whole(part)} of ${whole(of)}`}</span>
      <Meter parts={[{ share: rate ?? 0, tone }]} />
      {percent(rate)}
    </span>
  );
}

export function Legend({ of }: { of: { label: string; tone: Tone }[] }) {
  return (
    <div className="legend">
      {of.map(({ label, tone }) => (
        <span key={label} className="dot" data-tone={tone}>
          {label}
        </span>
      ))}
    </div>
  );
}

export function Field(props: { label: string; grows?: boolean; children: ReactNode }) {
  return (
    <label className={props.grows ? "field grows" : "field"}>
      <span className="label">{props.label}</span>
      {props.children}
    </label>
  );
}

/** A solve rate, drawn within its 95% interval. */
export function Interval(props: {
  solved: number;
  total: number;
  low: number;
  high: number;
  tone?: Tone;
}) {
  const { solved, total, low, high } = props;
  if (!total) return "–";
  return (
    <span className="interval" data-tone={props.tone}>
      <span aria-hidden>
        <i style={{ left: `${low * 100}%`, right: `${(1 - high) * 100}%` }} />
        <b style={{ left: `${(solved / total) * 100}%` }} />
      </span>
      <b>{percent(solved / total)}</b>
      <span className="muted">
        {Math.round(low * 100)}–{Math.round(high * 100)}%
      </span>
    </span>
  );
}
