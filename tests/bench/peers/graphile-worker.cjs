// `fill COUNT TASK` queues jobs. `work [SOURCE]` does them until SIGINT, and prints their numbers.

const { once } = require("node:events");
const http = require("node:http");
const { Logger, makeWorkerUtils, run } = require("graphile-worker");

const UPSERT = "INSERT INTO items VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET body = $2";

const options = {
  logger: new Logger(() => () => {}),
  noHandleSignals: true,
  preset: {
    worker: {
      connectionString: process.env.DATABASE_URL,
      concurrentJobs: 24,
      maxPoolSize: 25,
      localQueue: { size: 500 },
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    },
  },
};

async function fill(count, identifier) {
  const utils = await makeWorkerUtils(options);
  await utils.migrate();
  const job = (_, index) => ({ identifier, payload: { n: index + 1 } });
  await utils.addJobs(Array.from({ length: Number(count) }, job));
  await utils.release();
}

async function work(source) {
  const done = [];
  const taskList = {
    nothing({ n }) {
      done.push(n);
    },
    async item({ n }) {
      const [reply] = await once(http.get(`${source}/item?n=${n}`), "response");
      await once(reply.resume(), "end");
      done.push(n);
    },
    async keep({ n }, { query }) {
      const [reply] = await once(http.get(`${source}/item?n=${n}`), "response");
      let body = "";
      reply.setEncoding("utf8").on("data", (text) => {
        body += text;
      });
      await once(reply, "end");
      await query({ name: "keep", text: UPSERT, values: [JSON.parse(body).id, body] });
      done.push(n);
    },
  };
  const interrupted = once(process, "SIGINT");
  const runner = await run({ ...options, taskList, crontab: "" });
  await interrupted;
  await runner.stop();
  console.log(JSON.stringify(done));
}

({ fill, work })[process.argv[2]](...process.argv.slice(3));
