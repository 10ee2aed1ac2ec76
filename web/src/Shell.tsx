/** The frame around every page. */
import { Suspense, useEffect, useRef } from "react";
import { Link, NavLink, Outlet, ScrollRestoration, useLocation } from "react-router";
import { cache, useAbout, useHealth } from "./api/routes";
import { keepToken, useToken } from "./api/token";
import { plural } from "./format";
import { SCOPED_PAGES, useLastScope } from "./pages/filters";
import { SignIn } from "./pages/SignIn";
import logo from "./ui/logo.svg";
import { Loading } from "./ui/states";

const PAGES = [
  ["/", "Overview", "M2 2h7v9H2zM12 2h6v5h-6zM12 10h6v8h-6zM2 14h7v4H2z"],
  ["/sessions", "Sessions", "M2 3h16v14H2zM5 7l3 3-3 3M10 13h5"],
  ["/tools", "Tools", "M11 1L3 12h6l-1 7 9-11h-6z"],
  ["/devices", "Devices", "M5 5h10v10H5zM8 1v4M12 1v4M8 15v4M12 15v4M1 8h4M1 12h4M15 8h4M15 12h4"],
  ["/evaluation", "Evaluation", "M10 1l8 4.5v9L10 19l-8-4.5v-9zM6.5 10l2.5 3 4.5-6"],
  ["/training", "Training", "M2 2v16h16M5 4l3 7 3-1 3 4h4"],
] as const;

const brand = (
  <Link className="brand" to="/">
    <img src={logo} alt="" width={32} height={32} />
    Kthulu
  </Link>
);

function Health() {
  const { data, error } = useHealth();
  const parts = error
    ? { server: "down" }
    : { database: data?.database, redis: data?.redis, model: data?.model, boss: data?.boss };
  return Object.entries(parts).map(
    ([name, state]) =>
      (state === "ok" || state === "down") && (
        <span
          key={name}
          className={state === "ok" ? "dot muted" : "dot toned"}
          data-tone={state === "ok" ? "green" : "red"}
        >
          {name} {state}
        </span>
      ),
  );
}

function Indexing() {
  const left = useAbout().data?.indexing ?? 0;
  const active = left > 0;
  useEffect(() => (active ? () => void cache.invalidateQueries() : undefined), [active]);
  return (
    active && (
      <p className="alert" role="status" data-tone="yellow">
        Still indexing {plural(left, "older session")}, which lists and figures leave out for now.
      </p>
    )
  );
}

export function Shell() {
  const signedIn = !!useToken();
  const { pathname } = useLocation();
  const scope = useLastScope();
  const main = useRef<HTMLElement>(null);
  const shown = useRef(pathname);

  useEffect(() => {
    // As after a page load, the next Tab leads into the new page.
    if (shown.current !== pathname && !main.current?.contains(document.activeElement))
      main.current?.focus({ preventScroll: true });
    shown.current = pathname;
  }, [pathname]);

  useEffect(() => {
    if (!signedIn) cache.removeQueries();
  }, [signedIn]);

  if (!signedIn)
    return (
      <main className="stack alone">
        {brand}
        <SignIn />
      </main>
    );
  return (
    <div className="shell">
      <button className="skip" onClick={() => main.current?.focus()}>
        Skip to the page
      </button>
      <header className="side">
        <div>
          {brand}
          <Link className="button primary" to="/new">
            + New session
          </Link>
          <nav aria-label="Main">
            {PAGES.map(([path, name, icon]) => (
              <NavLink key={path} to={SCOPED_PAGES.includes(path) ? path + scope : path}>
                <svg viewBox="0 0 20 20" aria-hidden>
                  <path d={icon} />
                </svg>
                {name}
              </NavLink>
            ))}
          </nav>
          <div className="foot">
            <Health />
            <button className="plain" onClick={() => keepToken("")}>
              Sign out
            </button>
          </div>
        </div>
      </header>
      <main className="stack" ref={main} tabIndex={-1}>
        <Indexing />
        <Suspense fallback={<Loading />}>
          <Outlet />
        </Suspense>
      </main>
      <ScrollRestoration />
    </div>
  );
}
