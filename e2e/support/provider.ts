// A real OpenID Connect provider. Whoever is named `GROUP-anything` is in that group.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import Provider from "oidc-provider";

export const CLIENT = { client_id: "heddle", client_secret: "a secret: with/odd+signs" };

export class IdentityProvider {
  private readonly server = createServer();

  /** Returns the issuer. Its host differs from Heddle's, so that the browser comes back from another site. */
  async listen(redirect: string): Promise<string> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    const issuer = `http://localhost:${(this.server.address() as AddressInfo).port}`;
    const provider = new Provider(issuer, {
      clients: [{ ...CLIENT, redirect_uris: [redirect] }],
      claims: { profile: ["preferred_username", "groups"] },
      cookies: { keys: ["for tests"] },
      features: { devInteractions: { enabled: false } },
      findAccount: (_, sub) => ({
        accountId: sub,
        claims: () => ({ sub, preferred_username: sub, groups: [sub.split("-")[0]] }),
      }),
    });
    const handle = provider.callback();
    this.server.on("request", async (request, response) => {
      const url = new URL(request.url ?? "", issuer);
      if (!url.pathname.startsWith("/interaction/")) return handle(request, response);
      const accountId = url.searchParams.get("name");
      if (!accountId) {
        return response.setHeader("content-type", "text/html").end('<form><input name="name" aria-label="Who"></form>');
      }
      const grant = new provider.Grant({ accountId, clientId: CLIENT.client_id });
      grant.addOIDCScope("openid profile");
      const result = { login: { accountId }, consent: { grantId: await grant.save() } };
      await provider.interactionFinished(request, response, result);
    });
    return issuer;
  }

  stop(): void {
    this.server.close().closeAllConnections();
  }
}
