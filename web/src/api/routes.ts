/** Every route that the dashboard calls, but the stream. */
import { keepPreviousData, QueryClient, useQuery } from "@tanstack/react-query";
import { ApiError, json, request, type Query } from "./http";
import type { Schemas } from "./types";

/** A server that hangs is reported like one that is down. */
const TIMEOUT_MS = 30_000;

export const cache = new QueryClient({
  defaultOptions: {
    // The server is usually on this machine, so being offline says nothing.
    queries: {
      networkMode: "always",
      retry: (failures, error) =>
        failures < 1 && !(error instanceof ApiError && error.status >= 400),
    },
    mutations: { networkMode: "always" },
  },
});

/** `seconds` between refreshes. While a filter changes, `Loaded` keeps the old answer for a moment. */
function useGet<Answer>(path: string, seconds: number, query?: Query) {
  return useQuery({
    queryKey: [path, query],
    queryFn: ({ signal }) =>
      json<Answer>(path, {
        query,
        signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
      }),
    refetchInterval: ({ state }) =>
      !(state.error instanceof ApiError && state.error.status === 404) && seconds * 1000,
    placeholderData: query && keepPreviousData,
  });
}

export const sessionPath = (id: string) => `/sessions/${encodeURIComponent(id)}`;

const runPath = (name: string) => `/evaluations/${encodeURIComponent(name)}`;
const encodePath = (path: string) => path.split("/").map(encodeURIComponent).join("/");
/** The address of a task's page. */
export const taskPath = (run: string, task: string) =>
  `/evaluation/${encodePath(`${run}/${task}`)}`;

export const useAbout = () => useGet<Schemas["About"]>("/service", 5);
export const useSessions = (query: Query) => useGet<Schemas["SessionPage"]>("/sessions", 3, query);
export const useSession = (id: string) =>
  useGet<Schemas["SessionDetail"]>(sessionPath(id), 5, { limit: "0" });
export const usePermissions = (id: string) =>
  useGet<Schemas["Permissions"]>(`${sessionPath(id)}/permissions`, 5);
export const useReport = (query: Query) => useGet<Schemas["Report"]>("/analytics", 15, query);
export const useOccurrences = (query: Query) =>
  useGet<Schemas["Occurrences"]>("/analytics/failures", 15, query);
export const useDevices = () => useGet<Schemas["Devices"]>("/devices", 2);
export const useEvaluations = () => useGet<Schemas["Evaluations"]>("/evaluations", 15);
export const useEvaluation = (name: string) =>
  useGet<Schemas["EvaluationDetail"]>(runPath(name), 15);
export const useTask = (run: string, task: string, agent: string) =>
  useGet<Schemas["TaskRecord"]>(
    `${runPath(run)}/tasks/${encodePath(task)}?${new URLSearchParams({ agent })}`,
    60,
  );
export const useComparison = (name: string, other: string) =>
  useGet<Schemas["EvaluationComparison"]>(
    `${runPath(name)}/compare/${encodeURIComponent(other)}`,
    15,
  );
export const useTraining = () => useGet<Schemas["TrainingOverview"]>("/training", 5);

export const useHealth = () =>
  useQuery({
    queryKey: ["/health"],
    queryFn: () =>
      json<Schemas["Health"]>("/health", { accept: 503, signal: AbortSignal.timeout(TIMEOUT_MS) }),
    refetchInterval: 15_000,
  });

export const refreshSession = (id: string) =>
  cache.invalidateQueries({ queryKey: [sessionPath(id)] });

const post = (path: string, body?: unknown) => request(path, { method: "POST", body });

export const start = (body: Schemas["NewSession"]) =>
  json<Schemas["Accepted"]>("/sessions", { method: "POST", body });
export const send = (id: string, body: Schemas["NewMessage"]) =>
  json<Schemas["Accepted"]>(`${sessionPath(id)}/messages`, { method: "POST", body });
export const cancel = (id: string) => post(`${sessionPath(id)}/cancel`);
export const answer = (id: string, question: string, body: Schemas["NewApproval"]) =>
  post(`${sessionPath(id)}/approvals/${encodeURIComponent(question)}`, body);
export const withdraw = (id: string, rule: string) =>
  request(`${sessionPath(id)}/permissions`, { method: "DELETE", query: { rule } });
export const rate = (id: string, body: Schemas["NewRating"]) =>
  post(`${sessionPath(id)}/feedback`, body);
export const remove = (id: string) => request(sessionPath(id), { method: "DELETE" });
