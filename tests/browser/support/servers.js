// The services that a Hub calls, on loopback: a scripted model provider, a webhook, and a real OpenID Connect provider.

const { once } = require("node:events");
const { createServer } = require("node:http");
const { text } = require("node:stream/consumers");

async function listen() {
  const server = createServer().listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return [server, `http://127.0.0.1:${server.address().port}`];
}

/**
 * Adds a Chat Completions model to `hub`, which responds to each request with the next of `responses`.
 * A response lists its parts: text, a tool's name and arguments, or a promise to wait for in mid-stream.
 */
async function addModel(hub, responses) {
  const [server, baseUrl] = await listen();
  server.on("request", async (request, response) => {
    // `model.add` asks for the model's sizes, which this provider does not know.
    if (request.method === "GET") return response.writeHead(404).end();
    const send = (chunk) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
    request.resume();
    for (const part of responses.shift()) {
      if (part instanceof Promise) await part;
      else if (typeof part === "string") send({ choices: [{ delta: { content: part } }] });
      else {
        const call = { index: 0, id: crypto.randomUUID(), function: { name: part[0], arguments: JSON.stringify(part[1]) } };
        send({ choices: [{ delta: { tool_calls: [call] } }] });
      }
    }
    send({ choices: [{ delta: {}, finish_reason: "stop" }], usage: { prompt_tokens: 4000, completion_tokens: 200 } });
    response.end("data: [DONE]\n\n");
  });
  await hub.call("model.add", { name: "main", api: "chat", baseUrl, model: "scripted", prices: { input: 3, output: 15 } });
}

const getClaims = ({ idToken, ...userInfo }, use) => (use === "id_token" ? idToken : userInfo);

/**
 * Starts the Hub with `oidc-provider` as its issuer. `accounts` has each subject's claims: those
 * of the userinfo endpoint, and under `idToken` those of the ID token.
 * The provider's own login page loads a font from another host, so a plain page replaces it.
 */
async function startWithOidc(hub, accounts, serverArgs = []) {
  const [[server, issuer], secret] = [await listen(), crypto.randomUUID()];
  await hub.start(["--oidc-issuer", issuer, "--oidc-client-id", "ara", ...serverArgs], { ARA_OIDC_CLIENT_SECRET: secret });
  const provider = new (require("oidc-provider").Provider)(issuer, {
    clients: [{ client_id: "ara", client_secret: secret, redirect_uris: [`${hub.url}/oidc/callback`] }],
    claims: { email: ["email", "email_verified", "xms_edov"] },
    // Lets an account put claims in its ID token.
    conformIdTokenClaims: false,
    features: { devInteractions: { enabled: false } },
    findAccount: (_, sub) => ({ accountId: sub, claims: (use) => ({ sub, ...getClaims(accounts[sub], use) }) }),
    pkce: { required: () => true },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
  });
  const handleOidcRequest = provider.callback();
  server.on("request", async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return handleOidcRequest(request, response);
    if (request.method === "GET") {
      response.setHeader("content-type", "text/html");
      return response.end('<link rel="icon" href="data:,"><form method="post"><label>Account <input name="account"></label></form>');
    }
    const accountId = new URLSearchParams(await text(request)).get("account");
    if (!accounts[accountId]) {
      return provider.interactionFinished(request, response, { error: "access_denied", error_description: "User is not assigned to the client" });
    }
    const grant = new provider.Grant({ accountId, clientId: "ara" });
    grant.addOIDCScope("openid email");
    await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
  });
}

/** Starts a webhook's server, which records each request and responds with `status`. */
async function startReceiver() {
  const [server, url] = await listen();
  const receiver = { url, status: 200, requests: [] };
  server.on("request", async (request, response) => {
    receiver.requests.push({ headers: request.headers, body: await text(request) });
    response.writeHead(receiver.status, { location: url }).end();
  });
  return receiver;
}

module.exports = { addModel, startReceiver, startWithOidc };
