import { QueryClientProvider } from "@tanstack/react-query";
import { lazy, StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { createBrowserRouter, Link, RouterProvider } from "react-router";
import { signInFromLink } from "./api/http";
import { cache } from "./api/routes";
import { loadToken } from "./api/token";
import { Devices } from "./pages/Devices";
import { Evaluation } from "./pages/evaluation/Evaluation";
import { NewSession } from "./pages/NewSession";
import { Overview } from "./pages/Overview";
import { Sessions } from "./pages/Sessions";
import { Tools } from "./pages/Tools";
import { Training } from "./pages/training/Training";
import { Shell } from "./Shell";
import { Empty } from "./ui/states";
import "./styles/tokens.css";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/timeline.css";

const Session = lazy(() => import("./pages/session/Session"));
const Task = lazy(() => import("./pages/evaluation/Task"));

loadToken();
addEventListener("storage", loadToken); // another tab signed in or out
addEventListener("hashchange", () => void signInFromLink());
const signingIn = signInFromLink();

const router = createBrowserRouter([
  {
    element: <Shell />,
    children: [
      {
        errorElement: (
          <Empty title="This page broke">
            Reload it. If that does not help, the browser's console says why.
          </Empty>
        ),
        children: [
          { path: "/", element: <Overview /> },
          { path: "/new", element: <NewSession /> },
          { path: "/sessions", element: <Sessions /> },
          { path: "/sessions/:id", element: <Session /> },
          { path: "/tools", element: <Tools /> },
          { path: "/devices", element: <Devices /> },
          { path: "/evaluation", element: <Evaluation /> },
          { path: "/evaluation/:run/*", element: <Task /> },
          { path: "/training", element: <Training /> },
          {
            path: "*",
            element: (
              <Empty title="There is no such page">
                Go to <Link to="/">the overview</Link>.
              </Empty>
            ),
          },
        ],
      },
    ],
  },
]);

void signingIn.then(() =>
  createRoot(document.getElementById("root") as HTMLElement).render(
    <StrictMode>
      <QueryClientProvider client={cache}>
        <RouterProvider router={router} />
      </QueryClientProvider>
    </StrictMode>,
  ),
);
