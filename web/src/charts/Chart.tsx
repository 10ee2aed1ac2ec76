/** Charts as pages see them. The library is fetched when the first one shows. */
import { lazy, Suspense } from "react";
import { Legend, type Tone } from "../ui/parts";
import { Contained, Loading } from "../ui/states";

export interface ChartProps {
  label: string;
  /** Stacked `columns`, stacked `bars` that lie on their side, `lines`, or `curves` over numbers. */
  kind: "columns" | "bars" | "lines" | "curves";
  points: ({ at: string | number } & Record<string, string | number | null | undefined>)[];
  series: { key: string; label: string; tone: Tone }[];
  format: (value: number) => string;
  /** What the numbers along a `curves` chart count. */
  unit?: string;
}

const Plot = lazy(() => import("./Plot"));

export function Chart(props: ChartProps) {
  return (
    <figure className="chart stack" aria-label={props.label}>
      <Contained
        instead={
          <p className="alert" data-tone="red">
            The chart did not load. Reload the page.
          </p>
        }
      >
        <Suspense fallback={<Loading />}>
          <Plot {...props} />
        </Suspense>
      </Contained>
      <Legend of={props.series} />
    </figure>
  );
}
