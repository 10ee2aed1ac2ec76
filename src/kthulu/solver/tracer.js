// Records which functions each test runs, as tracer.py does but without values. It is appended to a
// test file in a copy, as a CommonJS or an ES module, and needs Node 20.16.
;try {
  const builtin = process.getBuiltinModule, session = new (builtin("inspector").Session)();
  const after = globalThis.afterEach ?? (USES_NODE_TEST && builtin("node:test").afterEach);
  const take = (then) => session.post("Profiler.takePreciseCoverage", (_, taken) => then(taken));
  const ranIn = ({ url, functions }) => {
    const file = url.startsWith("file:") ? builtin("url").fileURLToPath(url) : url;
    const path = builtin("path").relative(process.cwd(), file);
    if (!file.startsWith("/") || /^\.\.|node_modules/.test(path)) return [];
    const text = builtin("fs").readFileSync(file, "utf8");
    const starts = functions.filter((each) => each.ranges[0].count).map((each) => each.ranges[0]);
    return starts.map((at) => ({ path, line: text.slice(0, at.startOffset).split("\n").length }));
  };
  session.connect();
  session.post("Profiler.enable");
  session.post("Profiler.startPreciseCoverage", { callCount: true });
  after(function (...given) {
    const test = given[0]?.name ?? this?.currentTest?.title ?? "";
    take(({ result }) => {
      const record = { test, functions: result.flatMap(ranIn) };
      builtin("fs").appendFileSync("kthulu-trace.jsonl", JSON.stringify(record) + "\n");
    });
  });
} catch {}
