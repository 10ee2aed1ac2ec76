import { useState, type ReactNode } from "react";
import { whole } from "../format";

export interface Column<Row> {
  head: string;
  cell: (row: Row) => ReactNode;
  /** The `wide` column takes the room that is left, and wraps. */
  kind?: "wide" | "number";
}

interface Props<Row> {
  label: string;
  rows: readonly Row[];
  columns: Column<Row>[];
  name?: (row: Row) => string;
  /** How many rows show at first. */
  most?: number;
}

export function Table<Row>({ label, rows, columns, name, most = 100 }: Props<Row>) {
  const [shown, setShown] = useState(most);
  return (
    <div className="scrolls">
      <table className="table" aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ head, kind }) => (
              <th key={head} scope="col" className={kind}>
                {head}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, shown).map((row, at) => (
            <tr key={name?.(row) ?? at}>
              {columns.map(({ head, kind, cell }) => (
                <td key={head} className={kind} data-head={head}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <div className="more">
          <button className="plain" onClick={() => setShown(shown + 500)}>
            Show more ({whole(rows.length - shown)} left)
          </button>
        </div>
      )}
    </div>
  );
}
