import { Link, useLocation } from "react-router";
import { useSessions } from "../api/routes";
import { Chart } from "../charts/Chart";
import { count, duration, fixed, oneLine, percent, plural, share, whole } from "../format";
import { OUTCOME_TONES, OUTCOMES, Panel, Rate, Stat } from "../ui/parts";
import { Loaded } from "../ui/states";
import { Table } from "../ui/Table";
import { named, useScope } from "./filters";
import { daily, ReportPage, type Figures, type Report } from "./report";
import { SessionTable } from "./SessionTable";

const seconds = (n: number) => `${Number(n.toPrecision(3))} s`;

function Totals({ total }: { total: Figures }) {
  return (
    <dl className="stats">
      <Stat label="Sessions" value={whole(total.sessions)} note={plural(total.turns, "turn")} />
      <Stat
        label="Turns done"
        tone="blue"
        value={percent(share(total.done, total.turns))}
        note={`${whole(total.failed)} failed · ${whole(total.unfinished)}\u00a0unfinished`}
      />
      <Stat
        label="Tokens"
        tone="magenta"
        value={count(total.prompt_tokens + total.completion_tokens)}
        note={`${count(total.completion_tokens)} written`}
      />
      <Stat
        label="Cache hits"
        tone="violet"
        value={percent(share(total.cached_tokens, total.prompt_tokens))}
        note="of prompt tokens"
      />
      <Stat
        label="First token"
        tone="blue"
        value={duration(total.first_token?.p50)}
        note={`median · p95 ${duration(total.first_token?.p95)}`}
      />
      <Stat
        label="Speed"
        tone="yellow"
        value={fixed(total.tokens_per_second || null)}
        note="tokens a second"
      />
    </dl>
  );
}

function Days({ days }: { days: Figures[] }) {
  const percentiles = [
    { key: "p50", label: "median", tone: "cyan" },
    { key: "p95", label: "95th percentile", tone: "magenta" },
  ] as const;
  return (
    <>
      <div className="columns">
        <Panel title="Turns" note="by outcome">
          <Chart
            label="Turns a day, by outcome"
            kind="columns"
            format={count}
            points={daily(days, (day) =>
              Object.fromEntries(OUTCOMES.map((key) => [key, day[key]])),
            )}
            series={OUTCOMES.map((key) => ({
              key,
              label: key,
              tone: OUTCOME_TONES[key] ?? "muted",
            }))}
          />
        </Panel>
        <Panel title="Tokens" note="a day" tone="magenta">
          <Chart
            label="Tokens a day"
            kind="columns"
            format={count}
            points={daily(days, (day) => ({
              cached: day.cached_tokens,
              read: day.prompt_tokens - day.cached_tokens,
              written: day.completion_tokens,
            }))}
            series={[
              { key: "cached", label: "from the cache", tone: "violet" },
              { key: "read", label: "read", tone: "cyan" },
              { key: "written", label: "written", tone: "magenta" },
            ]}
          />
        </Panel>
      </div>
      <div className="columns">
        <Panel title="Wait for the first token" tone="blue">
          <Chart
            label="Wait for the first token"
            kind="lines"
            format={seconds}
            points={daily(days, (day) => ({ ...day.first_token }))}
            series={[...percentiles]}
          />
        </Panel>
        <Panel title="Length of a turn" tone="blue">
          <Chart
            label="Length of a turn"
            kind="lines"
            format={seconds}
            points={daily(days, (day) => ({ ...day.turn }))}
            series={[...percentiles]}
          />
        </Panel>
      </div>
    </>
  );
}

function Groups({ by, groups }: { by: "model" | "project"; groups: Figures[] }) {
  const { search } = useLocation();
  const names = named(groups);
  const link = (key: string) => {
    const parameters = new URLSearchParams(search);
    parameters.set(by, key);
    return key ? (
      <Link to={`/sessions?${parameters}`} title={key}>
        {oneLine(names[key] ?? key)}
      </Link>
    ) : (
      "none"
    );
  };
  return (
    <Panel title={`By ${by}`}>
      <Table
        label={`By ${by}`}
        rows={groups}
        most={8}
        columns={[
          { head: by, kind: "wide", cell: ({ key }) => link(key) },
          { head: "Sessions", kind: "number", cell: (row) => whole(row.sessions) },
          {
            head: "Turns done",
            kind: "number",
            cell: (row) => <Rate part={row.done} of={row.turns} tone="blue" />,
          },
          {
            head: "Rating",
            kind: "number",
            cell: ({ rating }) =>
              rating ? `★ ${fixed(rating.overall)} (${whole(rating.sessions)})` : "–",
          },
          {
            head: "Tokens",
            kind: "number",
            cell: (row) => count(row.prompt_tokens + row.completion_tokens),
          },
          {
            head: "Cache hits",
            kind: "number",
            cell: (row) => percent(share(row.cached_tokens, row.prompt_tokens)),
          },
          { head: "First token", kind: "number", cell: (row) => duration(row.first_token?.p50) },
          { head: "p95", kind: "number", cell: (row) => duration(row.first_token?.p95) },
          { head: "Tok/s", kind: "number", cell: (row) => fixed(row.tokens_per_second || null) },
        ]}
      />
    </Panel>
  );
}

function Filled({ report }: { report: Report }) {
  const { search } = useLocation();
  const latest = useSessions({ ...useScope(), limit: 5 });
  return (
    <>
      <Totals total={report.total} />
      <Days days={report.by_day} />
      <Panel title="Latest sessions" note={<Link to={`/sessions${search}`}>See all</Link>}>
        <Loaded query={latest}>{({ sessions }) => <SessionTable sessions={sessions} />}</Loaded>
      </Panel>
      <Groups by="model" groups={report.by_model} />
      <Groups by="project" groups={report.by_project} />
    </>
  );
}

export function Overview() {
  return <ReportPage title="Overview">{(report) => <Filled report={report} />}</ReportPage>;
}
