// Data sources that hold each request until the test lets go, and count what they hold.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type ServerResponse, createServer } from "node:http";
import type { AddressInfo } from "node:net";
import pg from "pg";

export class GatedApi {
  /** The reply for a path. One that is not listed gets two rows, and one that is `null` a 404. */
  readonly replies = new Map<string, object | null>();
  /** The path of every request so far. */
  readonly asked: string[] = [];
  /** Every request that was not a GET. */
  readonly written: { method?: string; path: string; key?: string; body: string }[] = [];
  /** The most requests that were ever held at once. */
  peak = 0;
  private readonly waiting = new Map<ServerResponse, string>();
  private isOpen = false;

  private readonly server = createServer((request, response) => {
    const { method, url: path = "/", headers } = request;
    let body = "";
    request.setEncoding("utf8").on("data", (chunk) => (body += chunk));
    request.on("end", () => {
      this.asked.push(path);
      if (method !== "GET") this.written.push({ method, path, key: headers["idempotency-key"]?.toString(), body });
      this.waiting.set(response, path);
      this.peak = Math.max(this.peak, this.held);
      response.on("close", () => this.waiting.delete(response));
      if (this.isOpen) this.answer();
    });
  });

  async listen(): Promise<void> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
  }

  get url(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  get held(): number {
    return this.waiting.size;
  }

  open(): void {
    this.isOpen = true;
    this.answer();
  }

  /** Answers what is held now, and leaves the gate as it is. */
  answer(): void {
    for (const [response, path] of this.waiting) {
      const reply = this.replies.has(path) ? this.replies.get(path) : [1, 2].map((id) => ({ id, path }));
      response.writeHead(reply ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(reply));
    }
    this.waiting.clear();
  }

  /** Answers what is held now with a 429. */
  askForPause(seconds: number): void {
    for (const response of this.waiting.keys()) response.writeHead(429, { "retry-after": `${seconds}` }).end();
    this.waiting.clear();
  }

  shut(): void {
    this.isOpen = false;
  }

  stop(): void {
    this.server.close().closeAllConnections();
  }
}

export class GatedPostgres {
  /** Waits for the gate, which is an advisory lock. */
  static readonly QUERY = "select id, city from stores, (select pg_advisory_xact_lock_shared(7)) as gate order by id";

  private constructor(
    readonly url: string,
    private readonly client: pg.Client,
  ) {}

  static async create(): Promise<GatedPostgres> {
    const superuser = process.env.HEDDLE_TEST_POSTGRES;
    if (!superuser) throw new Error("HEDDLE_TEST_POSTGRES is not set; run the tests through scripts/with-servers");
    const url = new URL(superuser);
    url.pathname = `e2e_${randomUUID().replaceAll("-", "")}`;
    const admin = new pg.Client(superuser);
    await admin.connect();
    await admin.query(`create database ${url.pathname.slice(1)}`);
    await admin.end();

    const client = new pg.Client(url.href);
    await client.connect();
    await client.query(`create table stores (id int, city text);
      insert into stores values (1, 'Lisbon'), (2, 'Tromsø'), (3, null);
      select pg_advisory_lock(7)`);
    return new GatedPostgres(url.href, client);
  }

    async run(statements: string): Promise<void> {
    await this.client.query(statements);
  }

async held(): Promise<number> {
    const { rows } = await this.client.query(`select count(*)::int as held from pg_locks
      where locktype = 'advisory' and not granted
        and database = (select oid from pg_database where datname = current_database())`);
    return rows[0].held;
  }

  async open(): Promise<void> {
    await this.client.query("select pg_advisory_unlock(7)");
  }

  async stop(): Promise<void> {
    await this.client.end();
  }
}
