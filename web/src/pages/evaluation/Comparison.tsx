/** Two runs side by side, on the tasks that both have a result for. */
import { useComparison } from "../../api/routes";
import { duration, oneLine, plural, whole } from "../../format";
import { Interval, Panel } from "../../ui/parts";
import { Empty, Loaded } from "../../ui/states";
import { Table } from "../../ui/Table";
import { Verdict, type Result } from "./Verdict";

type Pair = [Result, Result];

const SIDES = [0, 1] as const;

const differs = ([first, second]: Pair) => Number(!first.failure !== !second.failure);

export function Comparison({ names }: { names: [string, string] }) {
  return (
    <Loaded query={useComparison(...names)}>
      {({ rates, pairs, conclusion }) =>
        pairs.length ? (
          <Panel
            title="Comparison"
            note={`${plural(pairs.length, "task")} in common, differences first`}
          >
            <p className="alert">{conclusion.join(" ")}</p>
            <Table
              label="Solve rates"
              rows={SIDES.map((side) => ({ name: names[side], ...rates[side] }))}
              columns={[
                { head: "Run", kind: "wide", cell: ({ name }) => name },
                {
                  head: "Solve rate, with its 95% interval",
                  cell: (rate) => <Interval {...rate} total={rate.counted} />,
                },
                {
                  head: "Solved",
                  kind: "number",
                  cell: (rate) => `${whole(rate.solved)} of ${whole(rate.counted)}`,
                },
                { head: "Time", kind: "number", cell: (rate) => duration(rate.seconds) },
              ]}
            />
            <Table
              label="Task by task"
              rows={pairs.toSorted((a, b) => differs(b) - differs(a))}
              columns={[
                { head: "Task", kind: "wide", cell: ([{ task }]) => oneLine(task) },
                ...SIDES.map((side) => ({
                  head: names[side],
                  cell: (pair: Pair) => (
                    <>
                      <Verdict result={pair[side]} run={names[side]} />{" "}
                      <span className="muted">{duration(pair[side].seconds)}</span>
                    </>
                  ),
                })),
              ]}
            />
          </Panel>
        ) : (
          <Empty title="These runs have no task in common">Run both on one suite.</Empty>
        )
      }
    </Loaded>
  );
}
