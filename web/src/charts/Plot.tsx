import { Bar, CartesianGrid, ComposedChart, Line, Tooltip, XAxis, YAxis } from "recharts";
import { oneLine } from "../format";
import type { ChartProps } from "./Chart";

const HEIGHT = 224;
const BAR_HEIGHT = 30;
const AXIS = { tick: { fill: "var(--muted)" }, tickLine: false, stroke: "var(--line)" };

export default function Plot({ label, kind, points, series, format, unit = "" }: ChartProps) {
  const sideways = kind === "bars";
  const stacked = sideways || kind === "columns";
  const values = {
    ...AXIS,
    type: "number",
    tickFormatter: format,
    allowDecimals: !stacked,
    // With nothing but zeros the library counts to 4, which as a share is 400%.
    domain: points.some((point) => series.some(({ key }) => point[key])) ? undefined : [0, 1],
  } as const;
  return (
    <ComposedChart
      responsive
      aria-label={label}
      width="100%"
      height={sideways ? (points.length + 1.5) * BAR_HEIGHT : HEIGHT}
      data={points}
      layout={sideways ? "vertical" : "horizontal"}
      margin={{ top: 8, right: 16, bottom: 0, left: 0 }}
    >
      <CartesianGrid
        stroke="var(--line)"
        strokeDasharray="2 4"
        vertical={sideways}
        horizontal={!sideways}
      />
      {sideways ? (
        <>
          <XAxis {...values} />
          <YAxis
            {...AXIS}
            type="category"
            dataKey="at"
            width="auto"
            interval={0}
            tickFormatter={(name: string) => oneLine(name, 22)}
          />
        </>
      ) : (
        <>
          <XAxis
            {...AXIS}
            type={kind === "curves" ? "number" : "category"}
            dataKey="at"
            minTickGap={28}
            allowDecimals={false}
          />
          <YAxis {...values} width={56} axisLine={false} />
        </>
      )}
      <Tooltip
        isAnimationActive={false}
        cursor={{ stroke: "var(--edge)" }}
        content={({ label: at, payload }) => (
          <div className="tip">
            <b>
              {unit} {at}
            </b>
            {series.map(({ key, label, tone }) => {
              const value = payload.find((each) => each.dataKey === key)?.value;
              return (
                typeof value === "number" && (
                  <p key={key} className="dot" data-tone={tone}>
                    {label}: {format(value)}
                  </p>
                )
              );
            })}
          </div>
        )}
      />
      {series.map(({ key, tone }) => {
        const color = `var(--${tone})`;
        const few = points.filter((point) => point[key] != null).length <= 31;
        return stacked ? (
          <Bar
            key={key}
            dataKey={key}
            stackId="all"
            fill={color}
            fillOpacity={0.8}
            maxBarSize={sideways ? 16 : 32}
            isAnimationActive={false}
          />
        ) : (
          <Line
            key={key}
            dataKey={key}
            stroke={color}
            strokeWidth={2}
            connectNulls={kind === "curves"}
            // A day between two idle ones has no line, only its dot.
            dot={(few || kind === "lines") && { r: few ? 2 : 1, fill: color }}
            isAnimationActive={false}
          />
        );
      })}
    </ComposedChart>
  );
}
