// A real OpenID Connect provider. Whoever is named `GROUP-anything` is in that group.
import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import Provider, { type ClientAuthMethod } from "oidc-provider";

export const CLIENT = { client_id: "heddle", client_secret: "a secret: with/odd+signs" };

const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

export interface Quirks {
  /** The one way in which the client may send its secret, and the ways that the provider lists. */
  method?: ClientAuthMethod;
  listed?: ClientAuthMethod[];
}

function signed(claims: object): string {
  const text = [{ alg: "RS256" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${text}.${sign("sha256", Buffer.from(text), privateKey).toString("base64url")}`;
}

/** The accounts that the provider describes in other ways. */
function unusual(issuer: string): Record<string, object> {
  const elsewhere = (source: object) => ({ groups: undefined, _claim_names: { groups: "more" }, _claim_sources: { more: source } });
  const address = (email: string, email_verified: boolean) => ({ preferred_username: undefined, email, email_verified });
  return {
    "data-verified": address("ann@example.com", true),
    "data-unverified": address("boss@example.com", false),
    "ops-ungrouped": { groups: undefined },
    "ops-overflowing": elsewhere({ endpoint: `${issuer}/directory` }),
    "ops-aggregated": elsewhere({ JWT: signed({ iss: issuer, groups: ["ops"] }) }),
    "ops-distributed": elsewhere({ endpoint: `${issuer}/groups`, access_token: "for-groups" }),
  };
}

export class IdentityProvider {
  private readonly server = createServer();

  constructor(private readonly quirks: Quirks) {}

  /** Returns the issuer. Its host differs from Heddle's, so that the browser comes back from another site. */
  async listen(redirect: string): Promise<string> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    const issuer = `http://localhost:${(this.server.address() as AddressInfo).port}`;
    const { method = "client_secret_basic", listed = [method] } = this.quirks;
    const provider = new Provider(issuer, {
      clients: [{ ...CLIENT, redirect_uris: [redirect], token_endpoint_auth_method: method }],
      clientAuthMethods: listed,
      jwks: { keys: [privateKey.export({ format: "jwk" })] },
      claims: { profile: ["preferred_username", "groups"], email: ["email", "email_verified"] },
      cookies: { keys: ["for tests"] },
      features: { devInteractions: { enabled: false } },
      findAccount: (_, sub) => ({
        accountId: sub,
        claims: () => ({ sub, preferred_username: sub, groups: [sub.split("-")[0]], ...unusual(issuer)[sub] }),
      }),
    });
    const handle = provider.callback();
    this.server.on("request", async (request, response) => {
      const url = new URL(request.url ?? "", issuer);
      if (request.headers.authorization === "Bearer for-groups") return response.end(signed({ iss: issuer, groups: ["ops"] }));
      // The library takes either way for the other, which many providers do not.
      if (url.pathname === "/token" && method === "client_secret_post" && request.headers.authorization) {
        return response.writeHead(401).end('{"error": "invalid_client"}');
      }
      if (!url.pathname.startsWith("/interaction/")) return handle(request, response);
      const accountId = url.searchParams.get("name");
      if (!accountId) {
        return response.setHeader("content-type", "text/html").end('<form><input name="name" aria-label="Who"></form>');
      }
      const grant = new provider.Grant({ accountId, clientId: CLIENT.client_id });
      grant.addOIDCScope("openid profile email");
      const result = { login: { accountId }, consent: { grantId: await grant.save() } };
      await provider.interactionFinished(request, response, result);
    });
    return issuer;
  }

  stop(): void {
    this.server.close().closeAllConnections();
  }
}
