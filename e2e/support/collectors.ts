// Real `heddle collector` processes, each with a folder of its own.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { BINARY, type Server } from "./server";

export class Collectors {
  private readonly running = new Map<string, ChildProcess>();

  constructor(private readonly server: Server) {}

  /** Where the relative paths of a collector's sources start. */
  folder(name: string): string {
    return join(this.server.folder, "collectors", name, "heddle-data");
  }

  /** Runs a command as the app gave it, in a shell. */
  async paste(name: string, command: string): Promise<void> {
    await mkdir(this.folder(name), { recursive: true });
    const env = { PATH: `${dirname(BINARY)}${delimiter}${process.env.PATH}` };
    const cwd = dirname(this.folder(name));
    this.running.set(name, spawn("sh", ["-c", `exec env ${command}`], { cwd, env, stdio: "ignore" }));
  }

  async start(name: string, labels: string, thresholds: object = {}): Promise<void> {
    await this.server.api("PUT", `collectors/${name}`, thresholds);
    const { token } = await this.server.api("POST", `collectors/${name}/token`);
    const flags = `--server ${this.server.url} --name ${name} --label ${labels}`;
    await this.paste(name, `HEDDLE_TOKEN=${token} heddle collector ${flags}`);
  }

  async kill(name: string): Promise<void> {
    const child = this.running.get(name);
    if (child?.exitCode === null && child.signalCode === null) {
      child.kill("SIGKILL");
      await once(child, "exit");
    }
  }

  async stop(): Promise<void> {
    for (const name of this.running.keys()) await this.kill(name);
  }
}
