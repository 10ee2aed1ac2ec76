import { keepToken, token } from "./token";

export class ApiError extends Error {
  /** 0 when there was no answer. */
  readonly status: number;

  constructor(message: string, status: number) {
    super(message);
    this.status = status;
  }
}

export type Query = Record<string, string | number | undefined>;

interface Options {
  method?: "POST" | "DELETE";
  query?: Query;
  body?: unknown;
  signal?: AbortSignal;
  /** A token to try in place of the stored one. */
  bearer?: string;
  /** A status whose body is an answer all the same. */
  accept?: number;
}

export async function request(path: string, options: Options = {}): Promise<Response> {
  const { method, query = {}, body, signal, bearer = token() } = options;
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value) search.set(name, String(value));

  let headers: Headers;
  try {
    headers = new Headers({
      Authorization: `Bearer ${bearer}`,
      "Content-Type": "application/json",
    });
  } catch {
    throw refusal(bearer, "No token has such characters.");
  }
  const url = `/api${path}${search.size ? "?" : ""}${search}`;
  const response = await fetch(url, { method, headers, signal, body: JSON.stringify(body) }).catch(
    () => {
      throw new ApiError("The server does not answer. Check that `kthulu serve` is running.", 0);
    },
  );
  if (response.ok || response.status === options.accept) return response;

  const answer = (await response.json().catch(() => null)) as {
    error?: { message?: string };
  } | null;
  const message =
    answer?.error?.message ?? `The server answered ${response.status}. See its output.`;
  throw response.status === 401 ? refusal(bearer, message) : new ApiError(message, response.status);
}

function refusal(bearer: string, message: string): ApiError {
  if (bearer === token()) keepToken("");
  return new ApiError(message, 401);
}

export async function json<Answer>(path: string, options?: Options): Promise<Answer> {
  return (await (await request(path, options)).json()) as Answer;
}

/** Keeps a token only once the server has accepted it, so that an old one signs nobody out. */
export async function signIn(bearer: string) {
  await request("/service", { bearer });
  keepToken(bearer);
}

/** Signs in with the link that `kthulu serve` prints, if that is how the page was opened. */
export async function signInFromLink() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!given) return;
  history.replaceState(history.state, "", location.pathname + location.search);
  await signIn(given).catch(() => undefined); // a browser without a token shows the sign-in page
}
