import { Link, useSearchParams } from "react-router";
import { useEvaluation, useEvaluations } from "../api/routes";
import type { Schemas } from "../api/types";
import { Chart } from "../charts/Chart";
import { count, duration, lastPart, moment, oneLine, plural, whole } from "../format";
import { Badge, Heading, Interval, Panel } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

type Result = Schemas["EvaluationDetail"]["results"][number];

const counts = ({ failure }: Result) => failure !== "server error" && failure !== "skipped";

function tally(results: Result[], key: (result: Result) => string) {
  const groups = new Map<string, { at: string; solved: number; unsolved: number }>();
  for (const result of results.filter(counts)) {
    const group = groups.get(key(result)) ?? { at: key(result), solved: 0, unsolved: 0 };
    group[result.failure ? "unsolved" : "solved"]++;
    groups.set(group.at, group);
  }
  return [...groups.values()].sort((a, b) => b.solved + b.unsolved - a.solved - a.unsolved);
}

function Results({ name, results }: { name: string; results: Result[] }) {
  const failures = tally(
    results.filter((result) => result.failure),
    (result) => result.failure ?? "",
  );
  const unsolved = { key: "unsolved", label: "not solved", tone: "red" } as const;
  if (!results.length)
    return <Empty title={`${name} has no results yet`}>They appear here as its tasks end.</Empty>;
  return (
    <>
      <div className="columns">
        <Panel title="By kind of task" note={name}>
          <Chart
            label="Results by kind of task"
            kind="bars"
            format={count}
            points={tally(results, (result) => result.kind)}
            series={[{ key: "solved", label: "solved", tone: "green" }, unsolved]}
          />
        </Panel>
        {failures.length > 0 && (
          <Panel title="Why tasks failed" note={name} tone="red">
            <Chart
              label="Why tasks failed"
              kind="bars"
              format={count}
              points={failures}
              series={[unsolved]}
            />
          </Panel>
        )}
      </div>
      <Panel title={plural(results.length, "task")} note={name}>
        <Table
          label="Tasks"
          rows={results}
          columns={[
            { head: "Task", kind: "wide", cell: (result) => oneLine(result.task) },
            { head: "Kind", cell: (result) => oneLine(result.kind) },
            {
              head: "Result",
              cell: (result) => (
                <Badge tone={result.failure ? (counts(result) ? "red" : "muted") : "green"}>
                  {oneLine(result.failure || "solved", 40)}
                </Badge>
              ),
            },
            { head: "Time", kind: "number", cell: (result) => duration(result.seconds) },
            { head: "Read", kind: "number", cell: (result) => count(result.tokens_read) },
            { head: "Written", kind: "number", cell: (result) => count(result.tokens_written) },
          ]}
        />
      </Panel>
    </>
  );
}

function Run({ name }: { name: string }) {
  return (
    <Loaded query={useEvaluation(name)}>
      {({ results }) => <Results name={name} results={results} />}
    </Loaded>
  );
}

function Runs({ runs, chosen }: { runs: Schemas["Evaluation"][]; chosen: string }) {
  return (
    <Panel title="Runs" note="Choose one to see its tasks">
      <Table
        label="Runs"
        rows={runs}
        most={10}
        columns={[
          {
            head: "Run",
            kind: "wide",
            cell: ({ name, title, suites }) => (
              <>
                <Link
                  className="title"
                  to={`?${new URLSearchParams({ run: name })}`}
                  preventScrollReset
                  aria-current={name === chosen}
                >
                  {name}
                </Link>
                <span className="muted"> on {oneLine(suites.map(lastPart).join(", "), 60)}</span>
                <p className="muted">{oneLine(title.replace(`${name}: `, ""))}</p>
              </>
            ),
          },
          {
            head: "Solve rate, with its 95% interval",
            cell: (run) => <Interval {...run} total={run.counted} />,
          },
          {
            head: "Solved",
            kind: "number",
            cell: (run) => `${whole(run.solved)} of ${whole(run.counted)}`,
          },
          {
            head: "Not run",
            kind: "number",
            cell: (run) => whole(run.tasks - run.counted || null),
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

export function Evaluation() {
  const query = useEvaluations();
  const chosen = useSearchParams()[0].get("run") ?? query.data?.runs[0]?.name;
  return (
    <>
      <Heading title="Evaluation" />
      <Loaded query={query}>
        {({ runs }) =>
          chosen ? (
            <>
              <Runs runs={runs} chosen={chosen} />
              <Run key={chosen} name={chosen} />
            </>
          ) : (
            <Empty title="No evaluation has run yet">
              Run <code>kthulu eval</code> to measure how many tasks your model solves.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
