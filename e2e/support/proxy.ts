// A reverse proxy that passes on only what is under /ops/, and that can be stopped and started.
import { once } from "node:events";
import { createServer, request as forward } from "node:http";
import { type AddressInfo, type Socket, connect } from "node:net";

export const PREFIX = "/ops/";

export class Proxy {
  /** Paths that were asked for outside the prefix. */
  readonly strays: string[] = [];
  private readonly sockets = new Set<Socket>();
  private readonly server = createServer();
  private isDown = false;

  constructor(upstream: string) {
    const { hostname: host, port } = new URL(upstream);
    this.server.on("connection", (socket) => {
      this.sockets.add(socket.on("close", () => this.sockets.delete(socket)));
      if (this.isDown) socket.destroy();
    });
    this.server.on("request", (request, response) => {
      const { url: path = "", method, headers } = request;
      if (!path.startsWith(PREFIX)) {
        this.strays.push(path);
        return response.writeHead(404).end();
      }
      const onward = forward({ host, port, path, method, headers }, (reply) => {
        reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers));
      });
      request.pipe(onward.on("error", () => response.destroy()));
    });
    this.server.on("upgrade", (request, socket) => {
      const onward = connect(Number(port), host);
      const headers = Object.entries(request.headers).map(([name, value]) => `${name}: ${value}\r\n`);
      onward.write(`GET ${request.url} HTTP/1.1\r\n${headers.join("")}\r\n`);
      socket.pipe(onward).pipe(socket);
      for (const event of ["error", "close"]) {
        socket.on(event, () => onward.destroy());
        onward.on(event, () => socket.destroy());
      }
    });
  }

  async listen(): Promise<string> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}${PREFIX}`;
  }

  /** Drops every connection, new ones too. The port stays bound, so that no other test takes it meanwhile. */
  goDown(): void {
    this.isDown = true;
    this.sockets.forEach((socket) => socket.destroy());
  }

  comeUp(): void {
    this.isDown = false;
  }

  stop(): void {
    this.goDown();
    this.server.close();
  }
}
