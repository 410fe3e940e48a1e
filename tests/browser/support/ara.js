// The real `ara`, in temporary home directories that last for one test.

const { execFile, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const { tmpdir } = require("node:os");
const { dirname, join } = require("node:path");
const { createInterface } = require("node:readline");
const { promisify } = require("node:util");
const { expect } = require("@playwright/test");

const ARA = process.env.ARA_BINARY;

/** A user's machine, with a project directory named `orchard`. */
class Home {
  root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "ara-browser-")));
  #children = [];

  constructor() {
    const [user, cwd] = [join(this.root, "user"), this.path(".")];
    [user, cwd].forEach((directory) => fs.mkdirSync(directory));
    const araEnvironment = { ARA_HOME: join(this.root, "ara"), HOME: user, USER: "owner", ARA_KEY_STORE: "file" };
    this.options = { cwd, env: { PATH: process.env.PATH, ...araEnvironment } };
  }

  async runJson(...args) {
    return JSON.parse((await promisify(execFile)(ARA, [...args, "--json"], this.options)).stdout);
  }

  /** Starts `ara`, and collects its standard error in `stderrText`. */
  spawn(...args) {
    const child = Object.assign(spawn(ARA, args, { ...this.options, stdio: ["ignore", "pipe", "pipe"] }), { stderrText: "" });
    child.stderr.on("data", (text) => (child.stderrText += text));
    child.exited = once(child, "exit").then(([status]) => status);
    this.#children.push(child);
    return child;
  }

  path(relative) {
    return join(this.root, "orchard", relative);
  }

  /** Writes a file directly, as a person's editor would, bypassing Ara. */
  write(relative, content) {
    fs.mkdirSync(dirname(this.path(relative)), { recursive: true });
    fs.writeFileSync(this.path(relative), content);
  }

  /** Returns the file's content, or null if it does not exist. */
  read(relative) {
    return fs.existsSync(this.path(relative)) ? fs.readFileSync(this.path(relative), "utf8") : null;
  }

  async remove() {
    this.#children.forEach((child) => child.kill());
    await Promise.all(this.#children.map((child) => child.exited));
    fs.rmSync(this.root, { recursive: true, maxRetries: 5 });
  }
}

/** A Hub and its devices. Calls are made as the first admin. */
class Hub {
  #homes = [];
  #server;

  createHome() {
    this.#homes.push(new Home());
    return this.#homes.at(-1);
  }

  /** Starts the Hub, or restarts it on the same database if it is running. */
  async start(args = [], env = {}) {
    this.#server?.kill();
    await this.#server?.exited;
    this.admin ??= this.createHome();
    Object.assign(this.admin.options.env, env);
    const server = (this.#server = this.admin.spawn("server", "--json", "--listen", "127.0.0.1:0", ...args));
    const [line] = await Promise.race([once(createInterface(server.stdout), "line"), server.exited.then(() => [])]);
    this.url = JSON.parse(line ?? "{}").url;
    expect(this.url, `the Hub did not start: ${line} ${server.stderrText}`).toBeDefined();
    this.token = (await this.admin.runJson("token", "create")).token;
  }

  async stop() {
    for (const home of this.#homes.reverse()) await home.remove();
  }

  async call(method, params = {}) {
    const headers = { authorization: `Bearer ${this.token}`, "content-type": "application/json" };
    const response = await fetch(`${this.url}/v1/rpc/${method}`, { method: "POST", headers, body: JSON.stringify(params) });
    const body = await response.json();
    if (!response.ok) throw new Error(`${method}: ${body.error.code} ${body.error.message}`);
    return body;
  }

  /** `invitation` has the parameters of `device.invite`. */
  async enroll(name, invitation = {}) {
    const [home, { token }] = [this.createHome(), await this.call("device.invite", invitation)];
    await home.runJson("enroll", this.url, "--token", token, "--name", name);
    return home;
  }

  /** Enrolls a device with the project `orchard`, and waits until it is online. */
  async connectDevice(name, env = {}) {
    const home = await this.enroll(name);
    await home.runJson("project", "add");
    Object.assign(home.options.env, env);
    home.spawn("agent", "run");
    await expect.poll(() => this.getDeviceState(name), { timeout: 90_000 }).toBe("online");
    return home;
  }

  async addPoolHost(name) {
    (await this.enroll(name, { pool: true })).spawn("agent", "run", "--pool");
    await expect.poll(() => this.getDeviceState(name), { timeout: 90_000 }).toBe("online");
  }

  async getDeviceState(device) {
    return (await this.call("device.show", { device })).state;
  }

  async beginSession(client, label) {
    const { session } = await this.call("session.begin", { client, label, project: "orchard" });
    const call = (method, params) => this.call(method, { session, ...params });
    /** Each command is its name and its arguments. */
    const applyTurn = (why, ...commands) => call("apply", { why, commands: commands.map(([cmd, args]) => ({ cmd, args })) });
    return { id: session, url: `${this.url}/sessions/${session}`, call, applyTurn };
  }

  async signIn(page) {
    await page.goto((await this.admin.runJson("open")).url);
  }
}

module.exports = { ARA, Hub };
