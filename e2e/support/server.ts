// The real binary, on a free port and with a folder of its own.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

export const BINARY = process.env.HEDDLE_BIN ?? resolve(import.meta.dirname, "../../target/debug/heddle");
const TOKEN = "a-token-for-the-browser-tests-only";
export const AUTHORIZED = { authorization: `Bearer ${TOKEN}` };

export const ADMIN = { user: "admin", password: "correct horse battery" };

/** For a program that cannot pick its own, or whose address must be known beforehand. */
export async function freePort(): Promise<number> {
  const probe = createServer();
  await once(probe.listen(0, "127.0.0.1"), "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

export class Server {
  /** Where the app is, with a slash at the end. */
  readonly url: string;

  private constructor(
    private readonly child: ChildProcess,
    readonly folder: string,
    readonly setupLink: string,
    readonly log: () => string,
  ) {
    this.url = setupLink.replace(/setup#.*/, "");
  }

  static async start(flags: string[]): Promise<Server> {
    const folder = await mkdtemp(join(tmpdir(), "heddle-e2e-"));
    const listen = flags.includes("--listen") ? [] : ["--listen", "127.0.0.1:0"];
    const child = spawn(BINARY, ["serve", "--data", folder, ...listen, ...flags], {
      env: { ...process.env, HEDDLE_TOKEN: TOKEN },
      stdio: ["ignore", "ignore", "pipe"],
    });
    let output = "";
    const setupLink = await new Promise<string>((found, failed) => {
      child.stderr.on("data", (chunk) => {
        output += chunk;
        const link = /(http:\S+\/setup#\S+)\s/.exec(output)?.[1];
        if (link) found(link);
      });
      child.on("error", failed);
      child.on("exit", () => failed(new Error(`the server ended:\n${output}`)));
    });
    return new Server(child, folder, setupLink, () => output);
  }

  /** A request with an administrator's token, as a script or a colleague would send it. */
  async api<T = Record<string, unknown>>(method: string, route: string, body?: object): Promise<T> {
    const response = await fetch(`${this.url}api/v1/${route}`, {
      method,
      headers: { ...AUTHORIZED, ...(body && { "content-type": "application/json" }) },
      body: body && JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${route}: ${response.status} ${text}`);
    return JSON.parse(text || "null");
  }

  /** Saves objects in order, by routes such as `sources/sales`. */
  async seed(objects: Record<string, object>): Promise<void> {
    for (const [route, object] of Object.entries(objects)) await this.api("PUT", route, object);
  }

  /** Writes a file, and makes its folder the source `files`. */
  async addFile(name: string, text: string): Promise<void> {
    const path = join(this.folder, "files");
    await mkdir(path, { recursive: true });
    await writeFile(join(path, name), text);
    await this.seed({ "sources/files": { kind: "folder", path } });
  }

  async stop(): Promise<void> {
    if (this.child.exitCode === null && this.child.signalCode === null) {
      this.child.kill("SIGKILL");
      await once(this.child, "exit");
    }
    await rm(this.folder, { recursive: true, force: true });
  }
}
