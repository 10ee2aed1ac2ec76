import type { ReactNode } from "react";
import { Output } from "./Output";

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;

function rows(diff: string): ReactNode[] {
  let [before, beforeLeft, after, afterLeft] = [0, 0, 0, 0];
  let [oldName, hunks] = ["", 0];
  return diff.split("\n").map((line, key) => {
    const [sign, text] = [line.charAt(0), line.slice(1)];
    // By count, not by look: a removed line may itself begin with "--".
    if ((beforeLeft > 0 || afterLeft > 0) && " +-".includes(sign)) {
      const number = sign === "-" ? before : after;
      if (sign !== "+") [before, beforeLeft] = [before + 1, beforeLeft - 1];
      if (sign !== "-") [after, afterLeft] = [after + 1, afterLeft - 1];
      const [Tag, tone] =
        sign === "+"
          ? (["ins", "green"] as const)
          : sign === "-"
            ? (["del", "red"] as const)
            : (["span"] as const);
      return (
        <div key={key} data-tone={tone}>
          <span>{number}</span>
          <span>{sign}</span>
          <Tag>{text}</Tag>
        </div>
      );
    }
    const hunk = HUNK.exec(line);
    if (hunk) {
      const group = (at: number) => Number(hunk[at] ?? 1);
      [before, beforeLeft, after, afterLeft] = [group(1), group(2), group(3), group(4)];
      return hunks++ > 0 && <p key={key}>⋮</p>;
    }
    if (line.startsWith("--- ")) {
      oldName = line.slice(4);
      return null;
    }
    if (line.startsWith("+++ ")) {
      const gone = line === "+++ /dev/null";
      const remark = gone ? " (deleted)" : oldName === "/dev/null" ? " (new)" : "";
      hunks = 0;
      return (
        <p key={key} className="file">
          {(gone ? oldName : line.slice(4)).replace(/^[ab]\//, "") + remark}
        </p>
      );
    }
    return <p key={key}>{line}</p>;
  });
}

export function Diff({ text, lines = 40 }: { text: string; lines?: number }) {
  return (
    <Output text={text} lines={lines} draw={(shown) => <div className="diff">{rows(shown)}</div>} />
  );
}
