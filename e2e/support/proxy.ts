// A real nginx with the configuration of deploy/, which can be stopped and started.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { expect } from "@playwright/test";
import { type Server, freePort } from "./server";

export const PREFIX = "/ops/";

export class Proxy {
  private child?: ChildProcess;

  private constructor(
    readonly url: string,
    private readonly folder: string,
  ) {}

  static async before(server: Server): Promise<Proxy> {
    const location = await readFile(resolve(import.meta.dirname, "../../deploy/nginx.conf"), "utf8");
    const port = await freePort();
    const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path nginx;`);
    const config = `daemon off; master_process off; pid nginx.pid; events {}
      http {
        access_log off; ${folders.join(" ")}
        server {
          listen 127.0.0.1:${port};
          location / { access_log strays.log; return 404; }
          ${location.replace("127.0.0.1:7420", new URL(server.url).host)}
        }
      }`;
    await writeFile(join(server.folder, "nginx.conf"), config);
    const proxy = new Proxy(`http://127.0.0.1:${port}${PREFIX}`, server.folder);
    await proxy.start();
    return proxy;
  }

  async start(): Promise<void> {
    this.child = spawn("nginx", ["-p", this.folder, "-c", "nginx.conf", "-e", "stderr"], { stdio: "inherit" });
    await expect.poll(() => fetch(`${this.url}healthz`).then(({ ok }) => ok, String)).toBe(true);
  }

  async stop(): Promise<void> {
    if (this.child?.kill("SIGKILL")) await once(this.child, "exit");
  }

  /** The requests for something outside the prefix. */
  strays(): Promise<string> {
    return readFile(join(this.folder, "strays.log"), "utf8");
  }
}
