// Uses every page and control of the dashboard, in the scene that dashboard.rs sets.
//   walk.cjs URL CHROMIUM SCREENSHOTS
const assert = require("node:assert/strict");
const fs = require("node:fs");
const drive = require("./browser.cjs");

let page;
let look;
const named = (role, name) => page.getByRole(role, { name, exact: true }).first();
const press = (name) => named("button", name).click();
const follow = (name) =>
  page.locator("main").getByRole("link", { name, exact: true }).first().click();
const section = (name) =>
  page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name }).click();
const tab = (name) =>
  page.getByRole("navigation", { name: "Workspace" }).getByRole("link", { name }).click();
const see = (text, within = "body") => page.locator(within).getByText(text).first().waitFor();
const rows = (count) =>
  page.waitForFunction(
    (count) => document.querySelectorAll("main tbody tr").length === count,
    count,
  );

const statement = (name, ...texts) => ({
  name,
  mimeType: "text/csv",
  buffer: Buffer.from(`Date,Text\n${texts.map((text) => `2026-03-01,${text}\n`).join("")}`),
});

async function download(name) {
  const [file] = await Promise.all([page.waitForEvent("download"), follow(name)]);
  return fs.readFileSync(await file.path(), "utf8");
}

const steps = {
  async login() {
    assert.equal((await page.goto("/runs")).status(), 401);
    await page.getByLabel("token").fill("guess");
    await page.keyboard.press("Enter");
    await see("That token is unknown");
    await look("login");
    await page.getByLabel("token").fill("operator");
    await page.keyboard.press("Enter");
    await named("heading", "Runs").waitFor();
    await press("Log out");
    await named("button", "Log in").waitFor();
    await page.goto(`/#${process.env.LOGIN}`);
    await named("heading", "Home").waitFor();
    assert.equal(new URL(page.url()).hash, "");
    assert.equal((await page.reload()).status(), 200);
  },

  async keyboard() {
    await named("heading", "Home").waitFor();
    for (const key of ["Tab", "Tab", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
    await named("heading", "Add a connector").waitFor();
    await page.waitForFunction(() => document.activeElement.tagName === "MAIN");
    await look("connectors");
    for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
    await named("heading", "Shop").waitFor();
  },

  async overview() {
    await see("euros", ".prose strong");
    await press("Test Connection");
    await see("Not connected", ".toast");
    await press("Dismiss");
    await see("not configured", ".facts");
    await look("overview");
    await page.getByLabel("region").fill("us");
    await page.getByLabel("Without approval").selectOption("draft");
    await press("Save settings");
    await see("Saved.");
    await page.reload();
    assert.equal(await page.getByLabel("region").inputValue(), "us");
    assert.equal(await page.getByLabel("Without approval").inputValue(), "draft");
    await press("Disable");
    await see("disabled", ".heading");
    await press("Enable");
    await named("button", "Disable").waitFor();
    await press("Sync now");
    await see("Queued 1 run.");
  },

  async auth() {
    await tab("Auth");
    await press("Set SHOP_KEY");
    await page.getByLabel("Value of SHOP_KEY").fill("sk-shop-secret");
    await look("auth");
    await press("Save");
    await named("button", "Replace SHOP_KEY").waitFor();
    assert.ok(!(await page.content()).includes("sk-shop-secret"));
    await press("Test Connection");
    await see(/^Connected/, ".toast");
    await press("Add a file");
    await page.getByLabel("File", { exact: true }).fill("auth/extra.token");
    await page.getByLabel("Content").fill("two\nlines");
    await press("Save");
    await press("Remove auth/extra.token");
    await named("button", "Remove auth/extra.token").waitFor({ state: "detached" });
  },

  async sync() {
    await tab("Sync");
    await see("Every day at 02:00 (UTC)");
    await see("/hooks/demo/events");
    await press("Run orders now");
    await press("Pause schedules");
    await see("The schedules are paused");
    await press("Resume schedules");
    await press("Copy the token");
    await see("Copied the token.");
    await page.getByRole("button", { name: "Replay" }).click();
    await page.getByRole("button", { name: "Replay" }).nth(1).waitFor();
    await look("sync");
  },

  async data() {
    await tab("Data");
    await press("Open orders/");
    await page.getByRole("link", { name: /^orders\// }).click();
    await see("<img src=x onerror=alert(1)>", ".grid");
    await see("86.50", ".grid");
    await look("data");
    await press("Next");
    await page.locator(".grid").getByText("<img").waitFor({ state: "detached" });
    await press("Next");
    await rows(20);
    await press("Previous");
    await rows(50);
    await page.getByLabel("Search the records").fill("SÖHNE 2026-11");
    await rows(8);
    await press("Show record 1");
    await see('"payee": "Müller & Söhne"');
    assert.equal((await download("Export CSV")).trim().split("\n").length, 9);
    assert.match(await download("Export JSONL"), /^{"id":77,.*"amount":62.50,/);

    await page.getByRole("link", { name: /^summary.md/ }).click();
    await see("Bold", ".prose strong");
    await see("<script>alert(3)</script>", ".prose");
    const active = await page.locator(".prose :is(a, img, script)").allTextContents();
    assert.deepEqual(new Set(active), new Set(["pixel"]));
    assert.match(await download("Download"), /# Summary/);

    const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press("Upload")]);
    await chooser.setFiles(statement("march.csv", "Rent"));
    await page.getByRole("link", { name: /^statements.jsonl/ }).click();
    await see("Rent", ".grid");
  },

  async query() {
    await follow("Query");
    await page.getByLabel("SQL").fill("SELECT nothing FROM");
    await press("Run query");
    await page.locator("main").getByRole("alert").waitFor();
    await page
      .getByLabel("SQL")
      .fill(
        "SELECT payee, count(*) AS orders, sum(amount) AS total\nFROM orders GROUP BY 1 ORDER BY 2 DESC",
      );
    await page.keyboard.press("Control+Enter");
    await see("6 rows");
    await look("query");
    assert.match(await download("Export CSV"), /payee,orders,total\n/);
  },

  async chat() {
    await tab("Chat");
    await page.getByLabel("Your question").fill("What did I spend?");
    await page.keyboard.press("Enter");
    await see("5,640.00 euros", ".answer strong");
    await see("<script>alert(2)</script>", ".answer");
    await see("data/orders/2026-10.jsonl", ".answer");
    await page.getByLabel("Your question").fill("And in all?");
    await press("Send");
    await page.locator(".answer strong").nth(1).waitFor();
    await look("chat");
    await follow("New conversation");
    await see("Ask about this data");
    await follow("What did I spend?");
    await see("And in all?", ".log");
    await page.locator(".answer").getByRole("link", { name: "Run" }).first().click();
    await see("Tool query", ".timeline");
    await see("120 tokens", ".timeline");
    await look("run-of-a-model");
  },

  async home() {
    await section("Home");
    for (const concern of [
      "Outcome uncertain",
      "Login expired",
      "Awaiting approval",
      "Failing",
      "1 live",
    ])
      await see(concern);
    await page.getByRole("img", { name: /^Throughput/ }).waitFor();
    await look("home");
    await follow("Last hour");
    await page.getByRole("img", { name: /^Failures/ }).press("ArrowLeft");
    await see(/^at \d/, ".chart.bad");
    await follow("Last day");
    await press("Switch between light and dark");
    assert.equal(
      await page.evaluate(() => getComputedStyle(document.body).backgroundColor),
      "rgb(15, 18, 20)",
    );
    await look("home-dark");
    await press("Switch between light and dark");
  },

  async relink() {
    await follow("Log in again");
    await see("expired", ".heading");
    await look("expired");
    await press("Link account");
    await see("Linked mail.");
    await see("ok", ".heading");
  },

  async resolve() {
    await section("Home");
    await follow("Resolve");
    await follow("demo/notify");
    await see("no answer", ".timeline");
    await look("run-uncertain");
    await press("It did not happen");
    await see("failed", ".heading");
  },

  async approvals() {
    await section("Approvals");
    await see('{"order":17,"reason":"late"}');
    await look("approvals");
    await press("Reject");
    await see("Nothing awaits approval");
  },

  async import() {
    await page.goto("/connectors/demo/skills?skill=statements");
    await page.getByLabel("file").setInputFiles(statement("april.csv", "Water", "Power"));
    await press("Run");
    await see("2 added", ".stack");
    await look("import");
  },

  async browser() {
    await page.goto("/connectors/portal/auth");
    await see("errand auth login portal", ".card");
    await look("auth-of-a-browser");
    await tab("Skills");
    await press("Run");
    await page.getByRole("link", { name: /^failed/ }).click();
    await page.waitForFunction(() => document.querySelector(".shot")?.naturalWidth > 0);
    await look("run-of-a-browser");
  },

  async skills() {
    await page.goto("/connectors/demo/skills");
    await follow("refund");
    await page.getByLabel("order").fill("seven");
    await press("Run");
    await see("must be of type integer");
    await page.getByLabel("order").fill("9007199254740993");
    await page.getByLabel("amount").fill("10.10");
    await page.getByLabel("reason").selectOption("damaged");
    await press("Run");
    await see('"order": 9007199254740993');
    await press("Approve");
    await see('"refunded": true');
    await look("skills");
    await follow("notify");
    await press("Run");
    await press("Always approve");
    await press("It happened");
    await see("succeeded", ".stack");
    await follow("slow");
    await press("Run");
    await page.getByRole("link", { name: /^running/ }).click();
    await press("Cancel");
    await see("cancelled", ".heading");
    await press("Retry");
    await see("running", ".heading");
  },

  async runs() {
    await section("Runs");
    await look("runs");
    await page.getByLabel("connector", { exact: true }).selectOption("demo");
    await page.getByLabel("state", { exact: true }).selectOption("running");
    await rows(1);
    await page.getByLabel("Select all").check();
    await press("Cancel 1");
    await see("No runs match");
    await page.getByLabel("state", { exact: true }).selectOption("failed");
    await page.getByLabel("skill", { exact: true }).selectOption("stock");
    await page.getByLabel("trigger", { exact: true }).selectOption("cli");
    await rows(1);
    await page.getByLabel(/^Select run/).check();
    await press("Retry 1");
    await see("Queued 1 run.");
    await follow("demo/stock");
    await see("Attempt 2 failed");
    await see("404 in", ".timeline");
    await look("run-failed");
    await page.goto("/runs?connector=demo&skill=report");
    await follow("demo/report");
    await see("summing up", ".timeline pre");
  },

  async domains() {
    await section("Domains");
    await see("domains/finance/");
    await see("fresh");
    await see("1 added", ".feed");
    await look("domains");
  },

  async audit() {
    await section("Audit");
    await look("audit");
    await page.getByLabel("event", { exact: true }).selectOption("rejected");
    await rows(1);
    await see("demo/refund", "tbody");
  },

  async add() {
    await section("Connectors");
    await press("Add Todoist");
    await named("heading", "Todoist").waitFor();
    await see("Missing");
    await tab("Data");
    await see("No data yet");
    await tab("Overview");
    await look("overview-shipped");
    await press("Add an instance");
    await named("heading", "Todoist · work").waitFor();
  },
};

function start(browser) {
  ({ page, look } = browser);
}

drive({ start, ...steps });
