// An API whose requests take as long as they ask to, such as /?ms=200.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

export async function timedApi(reply: object[] = [{ id: 1 }]) {
  const seen = { inFlight: 0, peak: 0 };
  const server = createServer((request, response) => {
    seen.peak = Math.max(seen.peak, ++seen.inFlight);
    const answer = () => {
      seen.inFlight--;
      response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(reply));
    };
    setTimeout(answer, Number(/ms=(\d+)/.exec(request.resume().url ?? "")?.[1] ?? 0));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return { seen, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}
