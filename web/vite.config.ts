import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

const API = "http://127.0.0.1:3780";

export default defineConfig({
  plugins: [react()],
  build: { outDir: "../src/kthulu/api/dashboard", emptyOutDir: true, assetsInlineLimit: 0 },
  server: {
    host: "127.0.0.1",
    port: 3781,
    strictPort: true,
    proxy: {
      "/api": {
        target: API,
        changeOrigin: true,
        configure(proxy) {
          // Only this server's own pages pass as the API's; it still refuses any other origin.
          proxy.on("proxyReq", (outgoing, { headers }) => {
            if (headers.origin === `http://${headers.host ?? ""}`)
              outgoing.setHeader("origin", API);
          });
        },
      },
    },
  },
});
