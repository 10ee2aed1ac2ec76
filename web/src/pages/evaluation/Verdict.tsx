import { Link } from "react-router";
import { taskPath } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { oneLine } from "../../format";
import { Badge } from "../../ui/parts";

export type Result = Schemas["Result"];

export const counts = ({ failure }: Result) => failure !== "server error" && failure !== "skipped";

/** How a task ended. Given its `run`, it links to the task's page. */
export function Verdict({ result, run }: { result: Result; run?: string }) {
  const badge = (
    <Badge tone={result.failure ? (counts(result) ? "red" : "muted") : "green"}>
      {oneLine(result.failure || "solved", 40)}
    </Badge>
  );
  return run ? <Link to={taskPath(run, result.task)}>{badge}</Link> : badge;
}
