import { Link, useSearchParams } from "react-router";
import { useTraining } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { lastPart, moment, oneLine, plural, whole } from "../../format";
import { Badge, Heading, Panel, Rate, type Tone } from "../../ui/parts";
import { Empty, Loaded, Said, Warnings } from "../../ui/states";
import { Table } from "../../ui/Table";
import { Data, Gate, Learning, type Run } from "./run";

type Overview = Schemas["TrainingOverview"];

const TONES: Record<Run["state"] | Overview["history"][number]["action"], Tone> = {
  waiting: "yellow",
  training: "cyan",
  interrupted: "yellow",
  failed: "red",
  trained: "blue",
  passed: "green",
  refused: "red",
  deployed: "magenta",
  replaced: "muted",
  "rolled back": "yellow",
};

function Deployed({ deployed }: Pick<Overview, "deployed">) {
  return (
    <Panel
      title="Deployed"
      tone="magenta"
      note={
        deployed.length > 0 && (
          <>
            <code>kthulu train rollback</code> takes it back
          </>
        )
      }
    >
      {deployed.map(({ base, adapter, since, problem }) => (
        <div key={base} className="stack">
          <p className="muted wraps">
            <b className="figure">{adapter}</b> on {base}, since {moment(since)}
          </p>
          {problem && (
            <p className="alert" data-tone="red">
              <Said text={problem} />
            </p>
          )}
        </div>
      ))}
      {!deployed.length && (
        <p className="muted">
          Sessions run on the base model. <code>kthulu train deploy</code> puts an adapter to use
          once it wins on held-out tasks.
        </p>
      )}
    </Panel>
  );
}

function Runs({ runs, chosen }: { runs: Run[]; chosen?: Run }) {
  return (
    <Panel title="Runs" note="Choose one to see it below">
      <Table
        label="Runs"
        rows={runs}
        most={8}
        columns={[
          {
            head: "Run",
            kind: "wide",
            cell: (run) => (
              <>
                <Link
                  className="title"
                  to={`?${new URLSearchParams({ run: run.name })}`}
                  preventScrollReset
                  aria-current={run === chosen}
                >
                  {run.name}
                </Link>
                <p className="muted">
                  {[lastPart(run.base), oneLine(run.detail, 400)].filter(Boolean).join(" · ")}
                </p>
                {run.state === "refused" && (
                  <p>
                    <Said text={oneLine(run.comparison?.reason ?? "", 400)} />
                  </p>
                )}
              </>
            ),
          },
          { head: "State", cell: ({ state }) => <Badge tone={TONES[state]}>{state}</Badge> },
          {
            head: "Progress",
            kind: "number",
            cell: (run) => <Rate part={run.step} of={run.steps} tone="cyan" />,
          },
          { head: "Examples", kind: "number", cell: (run) => whole(run.data.examples) },
          {
            head: "Held-out tasks",
            kind: "number",
            cell: ({ comparison }) =>
              comparison ? `${comparison.wins} won, ${comparison.losses} lost` : "–",
          },
          {
            head: "Started",
            kind: "number",
            cell: (run) => <span className="muted">{moment(run.started)}</span>,
          },
        ]}
      />
    </Panel>
  );
}

function History({ history }: Pick<Overview, "history">) {
  return (
    <Panel title="History" note={plural(history.length, "change")} tone="violet">
      <Table
        label="History"
        rows={history}
        most={10}
        columns={[
          { head: "When", cell: ({ at }) => <span className="muted">{moment(at)}</span> },
          { head: "What", cell: ({ action }) => <Badge tone={TONES[action]}>{action}</Badge> },
          { head: "Adapter", cell: ({ adapter }) => adapter },
          { head: "Note", kind: "wide", cell: ({ note }) => oneLine(note, 400) },
        ]}
      />
    </Panel>
  );
}

function Filled({ overview: { runs, deployed, history, problems } }: { overview: Overview }) {
  const name = useSearchParams()[0].get("run");
  const run = runs.find((each) => each.name === name) ?? runs[0];
  return (
    <>
      <Warnings of={problems} />
      {(run || deployed.length > 0) && <Deployed deployed={deployed} />}
      {run ? (
        <>
          <Runs runs={runs} chosen={run} />
          <Data name={run.name} data={run.data} />
          <Learning run={run} />
          {run.state === "rolled back" && (
            <p className="alert" data-tone="yellow">
              {run.name} passed the gate and was deployed, then rolled back. No new session uses it.
            </p>
          )}
          {run.comparison && <Gate key={run.name} name={run.name} comparison={run.comparison} />}
        </>
      ) : (
        <Empty title="Nothing has been trained yet">
          Rate your sessions, or make tasks from a project with <code>kthulu train practice</code>.
          Then <code>kthulu train cycle</code> trains an adapter, and deploys it if it proves
          better.
        </Empty>
      )}
      {history.length > 0 && <History history={history} />}
    </>
  );
}

export function Training() {
  return (
    <>
      <Heading title="Training" />
      <Loaded query={useTraining()}>{(overview) => <Filled overview={overview} />}</Loaded>
    </>
  );
}
