import { execFileSync } from "node:child_process";

/** The path of the first of some programs that is installed. */
export function program(...names: string[]): string {
  return execFileSync("sh", ["-c", 'which "$@" | head -n 1', "sh", ...names], { encoding: "utf8" }).trim();
}
