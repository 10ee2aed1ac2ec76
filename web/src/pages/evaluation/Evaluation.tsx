import { Link } from "react-router";
import { taskPath, useEvaluation, useEvaluations } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { Chart } from "../../charts/Chart";
import { count, duration, lastPart, moment, oneLine, plural, whole } from "../../format";
import { Heading, Interval, Outcome, Panel } from "../../ui/parts";
import { Empty, Loaded, Warnings } from "../../ui/states";
import { Table } from "../../ui/Table";
import { Choice, useParameter } from "../filters";
import { Comparison } from "./Comparison";
import { counts, Verdict, type Result } from "./Verdict";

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
            {
              head: "Task",
              kind: "wide",
              cell: ({ task }) => (
                <Link className="title" to={taskPath(name, task)}>
                  {oneLine(task)}
                </Link>
              ),
            },
            { head: "Kind", cell: (result) => oneLine(result.kind) },
            { head: "Result", cell: (result) => <Verdict result={result} run={name} /> },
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
      {({ results, left, running, tasks }) => (
        <>
          {left > 0 && !running && (
            <p className="alert" data-tone="yellow">
              {name} is unfinished, with {whole(left)} of {plural(tasks, "task")} left.{" "}
              <code>kthulu eval resume {name}</code> runs them.
            </p>
          )}
          <Results name={name} results={results} />
        </>
      )}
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
            // The tasks that happened to run first say little about the rest.
            cell: (run) =>
              run.left ? (
                <>
                  <Outcome outcome={run.running ? "running" : "unfinished"} /> {whole(run.left)} of{" "}
                  {whole(run.tasks)} left
                </>
              ) : (
                <Interval {...run} total={run.counted} />
              ),
          },
          {
            head: "Solved",
            kind: "number",
            cell: (run) =>
              `${whole(run.solved)} of ${whole(run.counted)}${run.left ? " so far" : ""}`,
          },
          {
            head: "Skipped",
            kind: "number",
            cell: (run) => whole(run.tasks - run.counted - run.left || null),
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

function Chosen({ runs, name }: { runs: Schemas["Evaluation"][]; name: string }) {
  const [other] = useParameter("against");
  const others = runs.map((run) => run.name).filter((each) => each !== name);
  return (
    <>
      <Runs runs={runs} chosen={name} />
      {others.length > 0 && (
        <div className="filters">
          <Choice
            label={`Compare ${name} with`}
            name="against"
            any="No other run"
            options={Object.fromEntries(others.map((each) => [each, each]))}
          />
        </div>
      )}
      {other && other !== name ? (
        <Comparison names={[name, other]} />
      ) : (
        <Run key={name} name={name} />
      )}
    </>
  );
}

export function Evaluation() {
  const query = useEvaluations();
  const chosen = useParameter("run")[0] || query.data?.runs[0]?.name;
  return (
    <>
      <Heading title="Evaluation" />
      <Loaded query={query}>
        {({ runs, problems }) => (
          <>
            <Warnings of={problems} />
            {chosen ? (
              <Chosen runs={runs} name={chosen} />
            ) : (
              !problems.length && (
                <Empty title="No evaluation has run yet">
                  Run <code>kthulu eval</code> to measure how many tasks your model solves.
                </Empty>
              )
            )}
          </>
        )}
      </Loaded>
    </>
  );
}
