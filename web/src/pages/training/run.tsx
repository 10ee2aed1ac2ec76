/** One training run: what it learned from, how the loss fell, and how the gate judged it. */
import type { Schemas } from "../../api/types";
import { Chart } from "../../charts/Chart";
import { fixed, moment, oneLine, plural, whole } from "../../format";
import { Fold } from "../../timeline/Output";
import { Badge, Facts, Interval, Panel, Stat } from "../../ui/parts";
import { Said } from "../../ui/states";
import { Table } from "../../ui/Table";

export type Run = Schemas["TrainingOverview"]["runs"][number];

const SIDES = { base: "muted", current: "violet", candidate: "cyan" } as const;

function curves({ loss, held_back_loss }: Run) {
  const points = new Map<number, { at: number; training?: number; held?: number }>();
  for (const { step, loss: training } of loss) points.set(step, { at: step, training });
  for (const { step, loss: held } of held_back_loss)
    points.set(step, { ...points.get(step), at: step, held });
  return [...points.values()].sort((a, b) => a.at - b.at);
}

export function Learning({ run }: { run: Run }) {
  const points = curves(run);
  return (
    <div className="columns">
      <Panel
        title="Loss"
        note={`${run.name}${run.steps ? ` · step ${whole(run.step)} of ${whole(run.steps)}` : ""}`}
      >
        {points.length ? (
          <Chart
            label="Loss by step"
            kind="curves"
            unit="step"
            format={(loss) => fixed(loss, 2)}
            points={points}
            series={[
              { key: "training", label: "training", tone: "cyan" },
              { key: "held", label: "held back", tone: "magenta" },
            ]}
          />
        ) : (
          <p className="muted">The curve begins with the first step.</p>
        )}
      </Panel>
      <Panel title="Checkpoints" note={run.name} tone="blue">
        {run.checkpoints.length ? (
          <Table
            label="Checkpoints"
            rows={run.checkpoints}
            most={6}
            columns={[
              { head: "Step", kind: "number", cell: ({ step }) => whole(step) },
              {
                head: "Held-back loss",
                kind: "number",
                cell: (each) => fixed(each.held_back_loss, 3),
              },
              {
                head: "Fate",
                kind: "wide",
                cell: ({ chosen, kept }) =>
                  chosen ? (
                    <Badge tone="green">became the adapter</Badge>
                  ) : (
                    <span className="muted">{kept ? "on disk" : "removed"}</span>
                  ),
              },
            ]}
          />
        ) : (
          <p className="muted">None has been saved yet.</p>
        )}
        <Fold summary="Settings">
          <Facts of={Object.fromEntries(run.settings.map(({ key, value }) => [key, value]))} />
        </Fold>
      </Panel>
    </div>
  );
}

function Solved({ solved }: { solved: boolean | null }) {
  return solved === null ? (
    "–"
  ) : (
    <Badge tone={solved ? "green" : "red"}>{solved ? "solved" : "failed"}</Badge>
  );
}

export function Gate({
  name,
  comparison,
}: {
  name: string;
  comparison: NonNullable<Run["comparison"]>;
}) {
  const { passed, reason, scores, tasks } = comparison;
  const sides = (["base", "current", "candidate"] as const).filter((side) =>
    scores.some((score) => score.side === side),
  );
  const differs = (task: (typeof tasks)[number]) =>
    Number(sides.some((side) => task[side] !== task.candidate));
  return (
    <Panel
      title={passed ? "Gate: passed" : "Gate: refused"}
      note={`${name} · ${moment(comparison.at)}`}
      tone={passed ? "green" : "red"}
    >
      <p className="alert">
        <Said text={reason} />
      </p>
      <Table
        label="Scores"
        rows={scores.toSorted((a, b) => b.suite.localeCompare(a.suite))}
        columns={[
          { head: "Tasks", cell: ({ suite }) => suite },
          { head: "Model", kind: "wide", cell: ({ side }) => side },
          {
            head: "Solve rate, with its 95% interval",
            cell: (score) => <Interval {...score} tone={SIDES[score.side]} />,
          },
          { head: "Solved", kind: "number", cell: ({ solved, total }) => `${solved} of ${total}` },
        ]}
      />
      <Fold summary={`${plural(tasks.length, "task")}, differences first`}>
        <Table
          label="Task by task"
          rows={tasks.toSorted((a, b) => differs(b) - differs(a))}
          columns={[
            { head: "Task", kind: "wide", cell: ({ task }) => oneLine(task) },
            { head: "Suite", cell: ({ suite }) => suite },
            ...sides.map((side) => ({
              head: side,
              cell: (task: (typeof tasks)[number]) => <Solved solved={task[side]} />,
            })),
          ]}
        />
      </Fold>
    </Panel>
  );
}

export function Data({ name, data }: Pick<Run, "name" | "data">) {
  return (
    <Panel title="Data set" note={name}>
      <dl className="stats">
        <Stat label="Examples kept" value={whole(data.examples)} />
        <Stat label="For training" tone="blue" value={whole(data.training)} />
        <Stat label="Held back" tone="magenta" value={whole(data.held_back)} />
        <Stat label="Held-out tasks" tone="violet" value={whole(data.held_out_tasks)} />
        <Stat
          label="Dropped"
          tone="yellow"
          value={whole(data.dropped.reduce((sum, each) => sum + each.count, 0))}
        />
      </dl>
      {data.training + data.held_back < data.examples && (
        <p className="muted small">
          The other examples were dropped, or set aside with their task. Only a sample of those set
          aside is held back to measure the loss.
        </p>
      )}
      {data.dropped.length > 0 && (
        <p className="muted small">
          Dropped:{" "}
          {data.dropped.map(({ reason, count }) => `${reason} (${whole(count)})`).join(" · ")}
        </p>
      )}
    </Panel>
  );
}
