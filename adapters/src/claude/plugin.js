// The hooks module of the plugin that `ara claude` loads. The adapter makes every decision.
// Claude Code skips a hook that fails, so each guard has a `catch` that denies the call.

const SOCKET_PATH = __SOCKET_PATH__;
const TIMEOUT_MS = 600_000;

async function post($, path, body) {
  const response = await $.http.fetch(`http://ara/${path}`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
    socketPath: SOCKET_PATH,
    timeoutMs: TIMEOUT_MS,
  });
  if (!response.ok) throw new Error(response.text);
  return JSON.parse(response.text);
}

function denyCall(failure) {
  return { deny: `The call to Ara failed, and no tool runs without it: ${failure.message ?? failure.kind}` };
}

async function markAsRead($, { file_path, agentId }) {
  // If this fails, the client tells the model to read the file again.
  await $.agent.call({ tool: "Read", input: { file_path, limit: 1 }, agentId }).catch(() => {});
}

export function register(on) {
  on("classic.SessionStart", async ($, event, next) => {
    await post($, "start", {});
    return next(event);
  });

  on("prompt.submit", async ($, event, next) => {
    const reason = await post($, "prompt", { text: event.text });
    return reason === null ? next(event) : { drop: reason };
  }).catch(($, event, next) => (next.called ? next(event) : { drop: denyCall(next.error).deny }));

  // This reminder quotes a file that the client reads itself, unmasked.
  on("prompt.attachment", { type: "edited_text_file" }, () => ({ text: null }));

  // Before the settings hooks: proves to the guard hook that this module hears the call.
  on("tool.call", async ($, call, next) => {
    if (call.tool !== "Bash") await post($, "announce", { tool_use_id: call.tool_use_id });
    return next(call);
  }).catch(($, call, next) => (next.called ? next(call) : denyCall(next.error)));

  // After the user's hooks, permission rules and prompts have allowed the call.
  on("tool.run", async ($, call, next) => {
    const response = await post($, "run", {
      call,
      shellPrefix: await $.env.get("CLAUDE_CODE_SHELL_PREFIX"),
      agents: call.tool === "SendMessage" ? await $.agent.list() : [],
    });
    switch (response.action) {
      case "runInClient":
        return next(call);
      // The client refuses to edit a file unless it has read the current version itself.
      case "read":
        await next(call);
        return { result: response.result };
      case "written":
        await markAsRead($, call);
        return { result: response.result, context: response.notices };
      default:
        return { deny: response.reason };
    }
  }).catch(($, call, next) => denyCall(next.error));
}
