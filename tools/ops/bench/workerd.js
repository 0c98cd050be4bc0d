// A POST to /NAME gives the value of its body in the isolate of that name, which is made if there is none.
// An isolate that exists gives the value of the body that it was made with.
export default {
  async fetch(request, env) {
    const name = new URL(request.url).pathname;
    const code = await request.text();
    if (name === "/") return new Response(code);
    const isolate = env.loader.get(name, () => ({
      compatibilityDate: "2026-12-01",
      mainModule: "cell.js",
      modules: { "cell.js": `export default { fetch: () => new Response(String(${code})) };` },
      globalOutbound: null,
    }));
    return isolate.getEntrypoint().fetch("http://isolate/");
  },
};
